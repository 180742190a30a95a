"""Answers each line of its input with a token, from keys and values that prefill.py has computed.

Usage: decode.py ADDRESS

If the prefill process is frozen or dead, it computes them itself, and the answer is the same.
"""

import json
import secrets
import sys

import quiesce
import toy_model

PATIENCE_S = 1


def fetch(peer: quiesce.Peer, model: toy_model.Model, tokens: list[int], pages: list[int]) -> int:
    """Works on each layer as soon as that has arrived."""
    number = secrets.randbits(63)
    reply = peer.call("prefill", json.dumps([number, tokens]).encode(), timeout=PATIENCE_S)
    exported, remote_pages = json.loads(reply.body)
    remote = quiesce.Remote(bytes.fromhex(exported))
    state = 0
    with peer.start_read_pages(
        remote, model.layers, pages, remote_pages, timeout=PATIENCE_S
    ) as transfer:
        for layer in range(toy_model.LAYERS):
            transfer.wait(layer + 1)
            state = model.attend(state, layer, pages)
    peer.call("release", json.dumps(number).encode(), timeout=PATIENCE_S)
    return state


def answer(peer: quiesce.Peer, model: toy_model.Model, tokens: list[int]) -> str:
    pages = model.allocate(tokens)
    try:
        return f"{fetch(peer, model, tokens, pages)} from the prefill process"
    except quiesce.Error as error:
        # Whatever failed, nothing writes to the pages any more, so they can be used at once.
        model.compute(tokens, pages)
        state = 0
        for layer in range(toy_model.LAYERS):
            state = model.attend(state, layer, pages)
        return f"{state} computed here, after this: {error}"
    finally:
        model.free(pages)


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    model = toy_model.Model()
    try:
        with quiesce.Worker(linger=PATIENCE_S) as worker:
            peer = worker.connect(sys.argv[1])
            for line in sys.stdin.buffer:
                print(answer(peer, model, list(line[: toy_model.MOST_TOKENS])), flush=True)
    except quiesce.Error as error:
        sys.exit(f"decode: {error}")


if __name__ == "__main__":
    main()
