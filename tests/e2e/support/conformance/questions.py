"""What handlers ask of the client, in the way that the request's era allows."""

import mcp_types as types
from mcp import MCPError
from mcp.shared.message import ServerMessageMetadata
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

ROOTS = {"method": "roots/list", "params": {}}
# For each method: the capability that it needs, its request and its result.
KINDS = {
    "elicitation/create": ("elicitation", types.ElicitRequest, types.ElicitResult),
    "roots/list": ("roots", types.ListRootsRequest, types.ListRootsResult),
    "sampling/createMessage": (
        "sampling",
        types.CreateMessageRequest,
        types.CreateMessageResult,
    ),
}


class InputRequired(Exception):
    """Ends a 2026-07-28 request with a result that has the client try again."""

    def __init__(self, questions, state):
        self.result = {"resultType": "input_required", "inputRequests": questions}
        if state:
            self.result["requestState"] = state


def modern(ctx):
    return ctx.protocol_version in MODERN_PROTOCOL_VERSIONS


def form(message, **fields):
    """A field is a schema, or the name of a type if it must be filled in."""
    required = [name for name, field in fields.items() if isinstance(field, str)]
    fields |= {name: {"type": fields[name]} for name in required}
    schema = {"type": "object", "properties": fields, "required": required}
    params = {"message": message, "requestedSchema": schema}
    return {"method": "elicitation/create", "params": params}


def sample(prompt):
    message = {"role": "user", "content": {"type": "text", "text": prompt}}
    params = {"messages": [message], "maxTokens": 100}
    return {"method": "sampling/createMessage", "params": params}


def lacking(ctx, *questions):
    """The capabilities that the questions need and the client has not declared."""
    needed = (KINDS[question["method"]][0] for question in questions)
    declared = ctx.session.client_capabilities
    return {name: {} for name in needed if getattr(declared, name, None) is None}


async def ask(ctx, state=None, **questions):
    """The client's answers, by the questions' names.

    In 2026-07-28 this raises `InputRequired` until a request brings every answer,
    and `state` too if there is one.
    """
    if missing := lacking(ctx, *questions.values()):
        code = types.MISSING_REQUIRED_CLIENT_CAPABILITY
        raise MCPError(code, "Cannot ask that", {"requiredCapabilities": missing})
    if modern(ctx):
        given = ctx.params.get("inputResponses") or {}
        if questions.keys() - given.keys() or ctx.params.get("requestState") != state:
            raise InputRequired(questions, state)
        return {name: given[name] for name in questions}
    answers = {}
    route = ServerMessageMetadata(related_request_id=ctx.request_id)
    for name, question in questions.items():
        _, request, result = KINDS[question["method"]]
        answer = await ctx.session.send_request(
            request.model_validate(question), result, metadata=route
        )
        answers[name] = answer.model_dump(mode="json", by_alias=True, exclude_none=True)
    return answers
