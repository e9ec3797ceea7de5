"""What a client may ask for, and how it is refused."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, DirectoryPath, Field, NonNegativeInt, PositiveInt, model_validator

Tokens = Annotated[list[NonNegativeInt], Field(min_length=1)]


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Message(BaseModel, extra="forbid", allow_inf_nan=False):
    pass


class CompletionRequest(Message, extra="ignore"):
    prompt: Tokens
    max_tokens: PositiveInt = 16
    temperature: float = Field(default=1, ge=0)
    top_p: float = Field(default=1, gt=0, le=1)
    seed: int | None = None
    stop_token_ids: set[int] = Field(default_factory=set)


class Sft(Message):
    kind: Literal["sft"]


class Dppo(Message):
    kind: Literal["dppo"]
    divergence: Literal["tv", "kl"]
    threshold: float = Field(ge=0)
    temperature: float = Field(gt=0)


class Sequence(Message):
    tokens: Tokens
    mask: list[Literal[0, 1]]
    logprobs: list[float | None] | None = None
    advantage: float | None = None

    @model_validator(mode="after")
    def check_alignment(self) -> Self:
        for name, values in (("mask", self.mask), ("logprobs", self.logprobs)):
            if values is not None and len(values) != len(self.tokens):
                raise ValueError(f"{name} has {len(values)} entries for {len(self.tokens)} tokens")
        if self.mask[0]:
            raise ValueError("mask[0] must be 0: nothing predicts the first token")
        return self


class TrainRequest(Message):
    loss: Sft | Dppo = Field(discriminator="kind")
    learning_rate: float = Field(ge=0)
    weight_decay: float = Field(ge=0)
    max_grad_norm: float = Field(gt=0)
    sequences: list[Sequence] = Field(min_length=1)

    @model_validator(mode="after")
    def check_rollouts(self) -> Self:
        if self.loss.kind == "dppo" and any(s.logprobs is None or s.advantage is None for s in self.sequences):
            raise ValueError("dppo needs logprobs and an advantage for every sequence")
        return self


class SaveRequest(Message):
    dir: DirectoryPath
    optimizer: bool
