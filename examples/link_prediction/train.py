"""Train a small NBFNet-style link predictor, and print its filtered MRR on held-out triples."""

import argparse
import random
import sys
from collections.abc import Sequence
from pathlib import Path

import keyreduce
import torch
from families import family_triples
from nbfnet import LinkPredictor
from ranking import Answers, Vocabulary, ranks
from torch import Tensor
from tqdm import tqdm
from triples import InputError, Triple, read_triples

HOLD_OUT_ONE_IN = 10


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"must be a positive integer, got {text!r}")
    return int(text)


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    """Read the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("file", nargs="?", type=Path, help="one triple per line (default: generated families)")
    add("--test", type=Path, help="the triples to predict (default: a tenth of the file's)")
    add("--known", type=Path, help="further true triples, which only filter the ranks")
    add("--drop-leaked", action="store_true", help="remove test triples from the training triples")
    add("--order", choices=["hrt", "htr", "rht"], help="the order of the columns (default: hrt)")
    add("--steps", type=_positive, default=300, help="training steps (default: %(default)s)")
    add("--batch", type=_positive, default=32, help="queries per step (default: %(default)s)")
    add("--width", type=_positive, default=32, help="features per query (default: %(default)s)")
    add("--layers", type=_positive, default=3, help="edges per path (default: %(default)s)")
    add("--seed", type=int, default=0, help="seeds data, split and model (default: %(default)s)")
    return parser.parse_args(argv)


def load(options: argparse.Namespace) -> tuple[list[Triple], list[Triple], list[Triple]]:
    """Return the triples to train on, the triples to predict, and the further true triples."""
    if options.file is None and (options.test or options.known):
        raise InputError("--test and --known need a file to train on")
    if options.drop_leaked and not options.test:
        raise InputError("--drop-leaked needs --test")
    triples = (
        read_triples(options.file, options.order) if options.file else family_triples(options.seed)
    )
    known = read_triples(options.known, options.order) if options.known else []
    if options.test:
        test = read_triples(options.test, options.order)
        leaked = set(test) & set(triples)
        if leaked and not options.drop_leaked:
            raise InputError(
                f"{len(leaked)} test triples are also training triples, such as {min(leaked)}; "
                f"pass --drop-leaked to remove them from the training triples"
            )
        if options.drop_leaked:
            triples = [triple for triple in triples if triple not in leaked]
            if not triples:
                raise InputError("every training triple is a test triple, so none is left")
            print(f"Dropped:  {len(leaked)} training triples that are also test triples")
        return triples, test, known
    if len(triples) < HOLD_OUT_ONE_IN:
        raise InputError(f"training needs at least {HOLD_OUT_ONE_IN} triples, got {len(triples)}")
    random.Random(options.seed).shuffle(triples)
    cut = len(triples) // HOLD_OUT_ONE_IN
    return triples[cut:], triples[:cut], known


def train(
    model: LinkPredictor, graph: keyreduce.SparseGraph, facts: Tensor, steps: int, batch: int
) -> None:
    """Train on `facts`, which are the edges of `graph`, in their order."""
    answers = Answers(facts)
    optimiser = torch.optim.Adam(model.parameters(), lr=5e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    progress = tqdm(range(steps), "Training")
    for _ in progress:
        chosen = torch.randint(len(facts), (batch,))
        # A query must not find its answer along its own edge, or along that edge's inverse.
        kept = torch.ones(len(facts), dtype=torch.bool)
        kept[chosen] = kept[(chosen + len(facts) // 2) % len(facts)] = False
        heads, relations, tails = facts[chosen].T
        scores = model(graph.select_edges(kept), heads, relations)
        loss = torch.nn.functional.cross_entropy(answers.filtered(scores, facts[chosen]), tails)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        progress.set_postfix(loss=f"{loss.item():.3f}", refresh=False)


@torch.no_grad()
def evaluate(
    model: LinkPredictor, graph: keyreduce.SparseGraph, facts: Tensor, answers: Answers, batch: int
) -> Tensor:
    """Return the filtered rank of each fact's tail."""
    results = []
    for part in tqdm(facts.split(batch), "Ranking", leave=False):
        scores = answers.filtered(model(graph, part[:, 0], part[:, 1]), part)
        results.append(ranks(scores, part[:, 2]))
    return torch.cat(results)


def run(options: argparse.Namespace) -> dict[str, float]:
    """Train, print the results, and return the MRR before and after training."""
    training, test, known = load(options)
    vocabulary = Vocabulary(training + test + known)
    source = options.file or "generated families"
    print(f"Triples:  {source}, {len(training)} to train on and {len(test)} held out")
    entities, relations = len(vocabulary.entities), len(vocabulary.relations)
    print(f"Graph:    {entities} entities and {relations} relations")

    # Each relation has an inverse, which is an edge type of its own.
    facts, types = vocabulary.facts(training), 2 * relations
    graph = keyreduce.SparseGraph.from_edge_index(facts[:, [0, 2]].T, entities, facts[:, 1], types)
    answers = Answers(vocabulary.facts(training + test + known))
    torch.manual_seed(options.seed % 2**64)
    model = LinkPredictor(types, options.width, options.layers)
    results = {"untrained": evaluate(model, graph, vocabulary.facts(test), answers, options.batch)}
    train(model, graph, facts, options.steps, options.batch)
    results["trained"] = evaluate(model, graph, vocabulary.facts(test), answers, options.batch)

    mrr = {name: tail_ranks.reciprocal().mean().item() for name, tail_ranks in results.items()}
    print(f"\n{'Filtered':<10}{'MRR':>8}{'Hits@1':>8}{'Hits@10':>9}")
    for name, tail_ranks in results.items():
        hits_at_1, hits_at_10 = ((tail_ranks <= k).float().mean().item() for k in (1, 10))
        print(f"{name:<10}{mrr[name]:>8.3f}{hits_at_1:>8.3f}{hits_at_10:>9.3f}")
    return mrr


def main(argv: Sequence[str] | None = None) -> int:
    """Run the example and return its exit status."""
    try:
        run(parse_arguments(argv))
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
