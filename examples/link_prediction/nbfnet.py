"""A small link predictor after NBFNet (Zhu et al., 2021), on `keyreduce.rspmm`."""

import keyreduce
import torch
from torch import Tensor, nn


class Layer(nn.Module):
    """Extends by one edge every path that starts at the head of a query."""

    def __init__(self, relations: int, width: int) -> None:
        super().__init__()
        self.relations = nn.Linear(width, relations * width)
        self.update = nn.Sequential(nn.Linear(2 * width, width), nn.LayerNorm(width), nn.ReLU())

    def forward(
        self, graph: keyreduce.SparseGraph, state: Tensor, boundary: Tensor, query: Tensor
    ) -> Tensor:
        """Return the next state, from messages[v] = boundary[v] + Σ relations[r] * state[u].

        The sum runs over the edges (u, r, v). `state` and `boundary` have the shape
        `[entities, queries, width]`, so one `rspmm` serves the whole batch of queries.
        """
        relations = self.relations(query).unflatten(1, (-1, query.shape[1])).transpose(0, 1)
        messages = keyreduce.rspmm(graph, relations, state) + boundary
        change: Tensor = self.update(torch.cat([state, messages], -1))
        return state + change


class LinkPredictor(nn.Module):
    """Scores each entity by the paths that lead to it. Entities have no parameters."""

    def __init__(self, relations: int, width: int, layers: int) -> None:
        super().__init__()
        self.queries = nn.Embedding(relations, width)
        self.layers = nn.ModuleList(Layer(relations, width) for _ in range(layers))
        self.score = nn.Sequential(nn.Linear(2 * width, width), nn.ReLU(), nn.Linear(width, 1))

    def forward(self, graph: keyreduce.SparseGraph, heads: Tensor, relations: Tensor) -> Tensor:
        """Return `[queries, entities]` scores for the tails of `(heads, relations, ?)`."""
        query = self.queries(relations)
        # NBFNet's boundary condition is the query's embedding at its head, and zero elsewhere.
        boundary = query.new_zeros(graph.num_src_nodes, *query.shape)
        boundary[heads, torch.arange(len(heads))] = query
        state = boundary
        for layer in self.layers:
            state = layer(graph, state, boundary, query)
        scores: Tensor = self.score(torch.cat([state, query.expand_as(state)], -1))
        return scores.squeeze(-1).T
