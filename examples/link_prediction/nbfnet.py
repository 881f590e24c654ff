"""A small link predictor after NBFNet (Zhu et al., 2021), on `keyreduce.rspmm`."""

import keyreduce
import torch
from torch import Tensor, nn


class Layer(nn.Module):
    """One more step along every path from the head of each query."""

    def __init__(self, relations: int, width: int) -> None:
        super().__init__()
        self.relations = nn.Linear(width, relations * width)
        self.update = nn.Sequential(nn.Linear(2 * width, width), nn.LayerNorm(width), nn.ReLU())

    def forward(
        self, graph: keyreduce.SparseGraph, state: Tensor, start: Tensor, query: Tensor
    ) -> Tensor:
        """`state` and `start` are `[entities, queries, width]`: a batch is just wider rows."""
        relations = self.relations(query).unflatten(1, (-1, query.shape[1])).transpose(0, 1)
        arriving = keyreduce.rspmm(graph, relations, state) + start
        change: Tensor = self.update(torch.cat([state, arriving], -1))
        return state + change


class LinkPredictor(nn.Module):
    """Scores each entity by the paths that lead to it. Entities have no parameters."""

    def __init__(self, relations: int, width: int, layers: int) -> None:
        super().__init__()
        self.queries = nn.Embedding(relations, width)
        self.layers = nn.ModuleList(Layer(relations, width) for _ in range(layers))
        self.score = nn.Sequential(nn.Linear(2 * width, width), nn.ReLU(), nn.Linear(width, 1))

    def forward(self, graph: keyreduce.SparseGraph, heads: Tensor, relations: Tensor) -> Tensor:
        """Give `[queries, entities]` scores for the tails of `(heads, relations, ?)`."""
        query = self.queries(relations)
        start = query.new_zeros(graph.num_src_nodes, *query.shape)
        start[heads, torch.arange(len(heads))] = query
        state = start
        for layer in self.layers:
            state = layer(graph, state, start, query)
        scores: Tensor = self.score(torch.cat([state, query.expand_as(state)], -1))
        return scores.squeeze(-1).T
