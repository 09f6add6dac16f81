"""The values that a request's stages hand on. None of them changes once it is made."""

from msgspec import Struct

from reefline._util.terminal import printable
from reefline.formats.record import Consultation, Record
from reefline.pipeline.faults import Faults
from reefline.pipeline.meter import Meter
from reefline.plans.draft import Draft
from reefline.settings.model import Policy, Settings
from reefline.sizing.previous import PreviousRequest, PreviousRequests
from reefline.sizing.windows import Window, WindowQuery
from reefline.sizing.windows.lessons import Lesson
from reefline.sizing.windows.window import access_of
from reefline.store.base import PlanBinding
from reefline.transport.types import ReplayHook, Request
from reefline.wire import agent_signs
from reefline.wire.body import RequestBody
from reefline.wire.dialects import Endpoint
from reefline_rules.plan import Options, Rung
from reefline_rules.policy import Action, Decision, Limits

_OLLAMA_LOADING = ("options", "keep_alive")


class RequestContext(Struct, frozen=True, kw_only=True):
    """What is known of a request once it has been read."""

    request: Request
    id: str
    time: float
    hook: ReplayHook
    faults: Faults
    settings: Settings
    policy: Policy
    body: RequestBody
    counting: bool
    """Whether it only asks for a count of tokens."""
    output: int
    """Its own limit on output, or 0."""
    query: WindowQuery
    agent: agent_signs.Agent | None
    opening: bytes
    previous: PreviousRequest | None
    """The request that this one extends."""

    @property
    def model(self) -> str:
        return self.query.model

    @property
    def conversation(self) -> str:
        return self.query.conversation

    @property
    def idle_s(self) -> float | None:
        return self.time - self.previous.time if self.previous else None

    def options(self, salt: str = "") -> Options:
        return options_for(self.body, self.settings, self.policy, salt)


class Room(Struct, frozen=True):
    """How large a request may be."""

    window: Window | None = None
    limits: Limits = Limits()
    seen_compacting: bool = False
    """Whether `limits.compacts_at` was learned from this client, and not from the table or a setting."""


class Planning(Struct, frozen=True):
    """How a plan was made, whether or not it was then used."""

    steps: tuple[Rung, ...] = ()
    warnings: tuple[str, ...] = ()
    judge: Consultation | None = None
    ms: float = 0.0


class Attempt(Struct, frozen=True):
    """One way to send a request. Each refusal by the provider leads to another."""

    draft: Draft
    room: Room = Room()
    decision: Decision | None = None
    """None if a fault kept it from being made."""
    meter: Meter | None = None
    """None if the request was too small to need counting."""
    planning: Planning = Planning()
    idle_s: float | None = None
    declined_at: int = 0
    output_limit: int = 0
    """What the request's own is lowered to, or 0."""
    overflows: int = 0
    resends: int = 0
    pause_s: float = 0.0
    guesses: tuple[Lesson, ...] = ()
    """What refusals suggested without figures. These, and a plan that rests on them, are kept only on success."""
    replaces: PlanBinding | None = None
    """The binding that such a plan would follow."""
    provider_said: str = ""

    @property
    def is_refused(self) -> bool:
        return bool(self.decision and self.decision.action is Action.REFUSE)


def model_of(endpoint: Endpoint, body: RequestBody) -> str:
    model = endpoint.model or body.value("model") or endpoint.deployment
    return printable(model[:200]) if isinstance(model, str) else ""


def context_of(
    request: Request,
    endpoint: Endpoint,
    body: RequestBody,
    record: Record,
    hook: ReplayHook,
    faults: Faults,
    settings: Settings,
    earlier: PreviousRequests,
) -> RequestContext:
    dialect, headers, model = body.dialect, request.headers, model_of(endpoint, body)
    previous, betas = earlier.find(body, model), dialect.betas(body, headers)
    opening = previous.opening if previous else body.opening().content_hash
    loading = None
    if dialect.name == "ollama":
        loading = {name: value for name in _OLLAMA_LOADING if (value := body.value(name))}
    query = WindowQuery(
        request.route,
        model,
        access_of(headers, request.target, request.caller, betas),
        betas,
        headers,
        agent_signs.conversation_of(opening, model, headers),
        loading,
        dialect.requested_window(body),
    )
    return RequestContext(
        request=request,
        id=record.id,
        time=record.time,
        hook=hook,
        faults=faults,
        settings=settings,
        policy=settings.policy(request.route.name, model),
        body=body,
        counting=endpoint.counting,
        output=dialect.output_limit(body),
        query=query,
        agent=agent_signs.agent_of(headers),
        opening=opening,
        previous=previous,
    )


def options_for(body: RequestBody, settings: Settings, policy: Policy, salt: str) -> Options:
    tools = body.tools()
    return Options(
        bytes.fromhex(salt),
        policy.pins,
        tools.recall,
        recall_command=settings.recall_command,
        has_tools=tools.offered,
        instructions="".join(block.text for entry in body.system() for block in entry.message.blocks),
        output_patterns=settings.output_patterns,
    )
