"""A training loop around `nn.Transformer`, with torch's fused AdamW. It uses nothing of seqmill."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

PADDING, DROPOUT, LONGEST = 0, 0.1, 256


class Translator(nn.Module):
    def __init__(
        self, words: tuple[int, int], layers: int, width: int, heads: int, feed_forward: int
    ) -> None:
        super().__init__()
        self.source, self.target = (nn.Embedding(count + 1, width) for count in words)
        self.positions = nn.Parameter(torch.zeros(LONGEST, width))
        self.core = nn.Transformer(
            width, heads, layers, layers, feed_forward, DROPOUT, batch_first=True, norm_first=True
        )
        for module in self.core.modules():  # As by default in seqmill, only on sublayers' outputs.
            if isinstance(module, nn.MultiheadAttention):
                module.dropout = 0.0
            elif isinstance(module, nn.TransformerEncoderLayer | nn.TransformerDecoderLayer):
                module.dropout.p = 0.0
        for table in (self.source, self.target):
            nn.init.normal_(table.weight, std=width**-0.5)

    def embed(self, table: nn.Embedding, tokens: Tensor) -> Tensor:
        return table(tokens) * math.sqrt(table.embedding_dim) + self.positions[: tokens.shape[1]]

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        is_padding = source == PADDING
        future = nn.Transformer.generate_square_subsequent_mask(target.shape[1], target.device)
        states = self.core(
            self.embed(self.source, source),
            self.embed(self.target, target.roll(1, dims=1)),
            tgt_mask=future,
            src_key_padding_mask=is_padding,
            memory_key_padding_mask=is_padding,
            tgt_is_causal=True,
        )
        logits = states.flatten(0, 1) @ self.target.weight.T
        return nn.functional.cross_entropy(
            logits, target.flatten(), ignore_index=PADDING, label_smoothing=0.1
        )


def updates_of(
    model: nn.Module,
    sides: Sequence[Sequence[np.ndarray]],
    device: torch.device,
    half: torch.dtype | None,
) -> Callable[[], None]:
    """One update on these sources and targets, which are on the device already."""
    batch = [
        nn.utils.rnn.pad_sequence([torch.tensor(ids + 1) for ids in side], True).to(device)
        for side in sides
    ]
    optimizer = torch.optim.AdamW(model.to(device).parameters(), 1e-5, fused=True)
    scaler = torch.amp.GradScaler(device.type, enabled=half is torch.float16)

    def update() -> None:
        optimizer.zero_grad()
        with torch.autocast(device.type, half, enabled=half is not None):
            loss = model(*batch)
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()

    return update
