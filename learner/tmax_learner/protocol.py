"""What a client may ask for, and how it is refused. `engine/serving/protocol.ts` is the other side."""

from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

from pydantic import BaseModel, DirectoryPath, Field, FilePath, NonNegativeInt, PositiveInt, model_validator
from pydantic_core import ErrorDetails

Tokens = Annotated[list[Annotated[int, Field(ge=0, lt=2**31)]], Field(min_length=1)]
Precision = Literal["float32", "bfloat16"]


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def describe(error: ErrorDetails) -> str:
    return f"{'.'.join(map(str, error['loc']))}: {error['msg']}".removeprefix(": ")


class Message(BaseModel, extra="forbid", allow_inf_nan=False):
    pass


class Lora(Message):
    rank: PositiveInt
    alpha: float = Field(gt=0)
    dropout: float = Field(ge=0, lt=1)
    targets: list[str] | None = Field(default=None, min_length=1)


class Options(Message):
    model: Path
    precision: Precision | Literal["auto"] = "auto"
    resume: bool = False
    seed: int = 0
    fp32_head: bool = True
    lora: Lora | None = None
    reference: Path | None = None
    critic: bool = False
    row_tokens: PositiveInt | None = None


class CompletionRequest(Message, extra="ignore"):
    prompt: Tokens
    max_tokens: PositiveInt = 16
    temperature: float = Field(default=1, ge=0)
    top_p: float = Field(default=1, gt=0, le=1)
    seed: int | None = None
    stop_token_ids: set[int] = Field(default_factory=set)


class Loss(Message):
    columns: ClassVar[tuple[str, ...]] = ()  # What it reads of a sequence, besides tokens and mask.
    reduction: Literal["token", "sequence"]


class Sft(Loss):
    kind: Literal["sft"]


class Kl(Message):
    coefficient: float = Field(ge=0)
    estimator: Literal["k1", "k2", "k3", "importance"]


class PolicyLoss(Loss):
    columns = ("logprobs", "advantage")
    temperature: float = Field(gt=0)
    kl: Kl | None = None


class Dppo(PolicyLoss):
    kind: Literal["dppo"]
    divergence: Literal["tv", "kl"]
    threshold: float = Field(ge=0)


class Clipped(PolicyLoss):
    kind: Literal["grpo", "ppo"]
    clip_low: float = Field(ge=0, le=1)
    clip_high: float = Field(ge=0)


class Value(Loss):
    columns = ("values", "returns")
    kind: Literal["value"]
    value_clip: float = Field(ge=0)


class Sequence(Message):
    tokens: Tokens
    mask: list[Literal[0, 1]]
    logprobs: list[float | None] | None = None
    advantage: float | list[float] | None = None
    values: list[float] | None = None
    returns: list[float] | None = None

    @model_validator(mode="after")
    def check_alignment(self) -> Self:
        for name, values in self:
            if isinstance(values, list) and len(values) != len(self.tokens):
                raise ValueError(f"{name} has {len(values)} entries for {len(self.tokens)} tokens")
        if self.mask[0]:
            raise ValueError("mask[0] must be 0: nothing predicts the first token")
        return self


class BatchFile(Message):
    batch: FilePath
    lines: list[NonNegativeInt] | None = None


class TrainRequest(BatchFile):
    update: PositiveInt
    loss: Sft | Dppo | Clipped | Value = Field(discriminator="kind")
    learning_rate: float = Field(ge=0)
    weight_decay: float = Field(ge=0)
    max_grad_norm: float = Field(gt=0)


class SaveRequest(Message):
    dir: DirectoryPath
    optimizer: bool
    precision: Precision = "float32"

    @model_validator(mode="after")
    def check_precision(self) -> Self:
        if self.optimizer and self.precision != "float32":
            raise ValueError("a checkpoint to resume from must be float32")
        return self
