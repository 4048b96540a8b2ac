"""Sends one message to a new session, and prints the answer as it comes.

outrigger identity --json | python client.py MANIFEST_NAME TEXT
"""

import json
import sys
import uuid
from pathlib import Path

import grpc
from outrigger.v1 import session_pb2 as api
from outrigger.v1.command_pb2 import Command, Detach, EnqueueInput
from outrigger.v1.frame_pb2 import TURN_OUTCOME_COMPLETED
from outrigger.v1.history_pb2 import ContentPart
from outrigger.v1.session_pb2_grpc import SessionServiceStub


def connect(me: dict[str, str]) -> grpc.Channel:
    files = (Path(me[name]).read_bytes() for name in ("caFile", "keyFile", "certFile"))
    name = ("grpc.ssl_target_name_override", me["serverName"])
    return grpc.secure_channel(
        me["address"], grpc.ssl_channel_credentials(*files), [name]
    )


def main(manifest_name: str, text: str) -> int:
    owner = SessionServiceStub(connect(json.load(sys.stdin)))
    session = owner.CreateSession(
        api.CreateSessionRequest(manifest_name=manifest_name)
    ).session

    def send(command: Command, epoch: int | None = None) -> None:
        request = api.MutateRequest(
            session_id=session.session_id,
            command_id=str(uuid.uuid4()),
            generation=session.generation,
            epoch=epoch,
            command=command,
        )
        outcome = owner.Mutate(request)
        if not outcome.HasField("applied"):
            sys.exit(str(outcome))

    send(Command(enqueue_input=EnqueueInput(parts=[ContentPart(text=text)])))
    attach = api.AttachRequest(
        session_id=session.session_id,
        intent=api.ATTACH_INTENT_START,
        attachment_token="example",
    )
    for response in owner.Attach(attach):
        frame = response.frame
        print(frame.streaming_updated.text, end="", flush=True)
        if frame.HasField("turn_completed"):
            print()
            send(Command(detach=Detach(attachment_token="example")), frame.epoch)
            return int(frame.turn_completed.outcome != TURN_OUTCOME_COMPLETED)
    return 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
