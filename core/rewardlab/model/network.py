"""A transformers model as two functions: tokens to hidden states, and those to logits."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel

from rewardlab.errors import RewardLabError
from rewardlab.model.attention import ATTENTION, View, without_cudnn
from rewardlab.model.rotary import TwoTables, switching_length

FEW_COLUMNS = 4096  # up to here, copying rows out of the output head beats running all of it
NEVER = -30_000.0  # a logit whose probability is zero at any allowed temperature, and which float16 can hold

LayerCall = Callable[..., Any]  # (layer, hidden, *args, **kwargs) -> hidden


def decoder_layers(model: Any) -> tuple[str, torch.nn.ModuleList]:
    """The name and the list of the language model's stacked layers."""
    count, own = model.config.get_text_config().num_hidden_layers, set(model.get_decoder().modules())
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.ModuleList) and len(module) == count and module in own:
            return name, module
    raise RewardLabError(f"Cannot find the layers of a {model.config.model_type} model.")


class _StandIn(torch.nn.Module):
    def __init__(self, layer: torch.nn.Module, call: LayerCall) -> None:
        super().__init__()
        self.layer, self.call = layer, call

    def __getattr__(self, name: str) -> Any:
        """Some models ask a layer for its kind."""
        layer = self._modules["layer"]
        return layer if name == "layer" else getattr(layer, name)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.call(self.layer, *args, **kwargs)


def _recomputed(layer: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
    return checkpoint(without_cudnn()(layer.__call__), *args, use_reentrant=False, **kwargs)


class Network:
    """Layers and an output head. `vocabulary` counts the tokens that both the tokenizer and the head know."""

    def __init__(self, model: Any, tokenizer_size: int) -> None:
        self.model, self.config = model, model.config.get_text_config()
        self.device, self.dtype = model.device, model.get_input_embeddings().weight.dtype
        self.layers, self._head = decoder_layers(model)[1], model.get_output_embeddings()
        models = [module for module in model.modules() if isinstance(module, PreTrainedModel)]
        self._trunk = [each for each in models if self.layers in each.modules()][-1]  # the innermost has no head
        self.head_width: int = self._head.weight.shape[0]
        self.vocabulary = min(tokenizer_size, self.head_width)
        self.context_length: int = getattr(self.config, "max_position_embeddings", None) or 2**20
        self.switch = switching_length(self.config)
        self.recomputed: range = range(0)  # layers whose activations are not kept for the backward pass

    def take_over(self) -> Callable[[], None]:
        """Let views decide what each token sees and where it stands. Returns what undoes this."""
        changes: list[tuple[Any, str, Any]] = [
            # Llama 4 would take a token's place in the pass for its position, so our attention does this part.
            (module, "attn_temperature_tuning", False)
            for module in self.layers.modules()
            if getattr(module, "attn_temperature_tuning", False)
        ]
        if self.switch:
            like = torch.empty(0, dtype=self.dtype, device=self.device)
            tables = TwoTables(self._trunk.rotary_emb, self.switch, self.context_length, like)
            changes.append((self._trunk, "rotary_emb", tables))
        undo = contextlib.ExitStack()
        undo.callback(self.model.set_attn_implementation, self.model.config._attn_implementation)
        self.model.set_attn_implementation(ATTENTION)
        for owner, name, value in changes:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        return undo.close

    def shift(self, length: int) -> int:
        """What is added to every position in a sequence of this length."""
        return self.switch if self.switch and length > self.switch else 0

    @contextlib.contextmanager
    def calling(self, calls: Mapping[int, LayerCall]) -> Iterator[None]:
        """For a while, have these functions called in place of the layers with these numbers."""
        if torch.is_grad_enabled():
            calls = {**dict.fromkeys(self.recomputed, _recomputed), **calls}
        own = {index: self.layers[index] for index in calls}
        try:
            for index, call in calls.items():
                self.layers[index] = _StandIn(own[index], call)
            with without_cudnn():
                yield
        finally:
            for index, layer in own.items():
                self.layers[index] = layer

    def hidden(self, tokens: Tensor, view: View, recurrent: Any = None) -> Tensor:
        """[batch, tokens, size]. `recurrent` is transformers' cache, for layers with a state in place of keys."""
        state = {"use_cache": False} if recurrent is None else {"use_cache": True, "cache": recurrent}
        hidden: Tensor = self._trunk(input_ids=tokens, position_ids=view.positions, view=view, **state)[0]
        return hidden

    def logits(self, hidden: Tensor, columns: Tensor | None = None) -> Tensor:
        """[tokens, columns]. With no `columns` it is as wide as the head, and tokens past the vocabulary get NEVER."""
        if columns is not None and len(columns) <= FEW_COLUMNS:
            bias = None if self._head.bias is None else self._head.bias[columns].float()
            return self._rescaled(torch.nn.functional.linear(hidden.float(), self._head.weight[columns].float(), bias))
        return self._known(self._rescaled(self._head(hidden)), columns)

    def _known(self, logits: Tensor, columns: Tensor | None) -> Tensor:
        if columns is not None:
            return logits.index_select(1, columns)
        if logits.shape[1] > self.vocabulary:
            logits[:, self.vocabulary :] = NEVER
        return logits

    def _rescaled(self, logits: Tensor) -> Tensor:
        """As Granite, Cohere and Gemma do after their heads."""
        factor = (getattr(self.config, "logit_scale", None) or 1) / (getattr(self.config, "logits_scaling", None) or 1)
        if factor != 1:
            logits = logits * factor
        if cap := getattr(self.config, "final_logit_softcapping", None):
            logits = (logits / cap).tanh() * cap
        return logits


class OwnForward(Network):
    """The model's own forward pass on whole sequences, which always works. Its hidden states are its logits."""

    def shift(self, length: int) -> int:
        return 0

    def hidden(self, tokens: Tensor, view: View, recurrent: Any = None) -> Tensor:
        logits: Tensor = self.model(input_ids=tokens, use_cache=False).logits
        return logits

    def logits(self, hidden: Tensor, columns: Tensor | None = None) -> Tensor:
        return self._known(hidden.clone(), columns)
