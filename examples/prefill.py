"""Computes a prompt's attention keys and values, and lends their pages to a decode process.

Usage: prefill.py ADDRESS

Start decode.py with the address that this prints. Either may freeze, die or restart.
"""

import json
import sys

import quiesce
import toy_model

LEASE_S = 2  # A decode process that takes longer loses the pages, and computes them itself.


class Prefill:
    def __init__(self, worker: quiesce.Worker) -> None:
        self.worker = worker
        self.model = toy_model.Model()
        self.loans: dict[int, tuple[quiesce.Grant, list[int]]] = {}

    def take_back(self, request_number: int) -> None:
        """Once a revocation returns, no peer gets what the pages hold next."""
        if loan := self.loans.pop(request_number, None):
            loan[0].revoke()
            self.model.free(loan[1])

    def prefill(self, request: quiesce.Request) -> bytes:
        for number in [number for number, (grant, _) in self.loans.items() if not grant.active]:
            print(f"request {number} was never released, and its pages are free again", flush=True)
            self.take_back(number)
        number, tokens = json.loads(request.body)
        self.take_back(number)
        pages = self.model.allocate(tokens)
        self.model.compute(tokens, pages)
        grant = self.worker.grant(self.model.layers, request.peer, lifetime=LEASE_S)
        self.loans[number] = grant, pages
        return json.dumps([grant.export().hex(), pages]).encode()

    def release(self, request: quiesce.Request) -> None:
        self.take_back(json.loads(request.body))


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    try:
        with quiesce.Worker() as worker:
            prefill = Prefill(worker)
            server = worker.server({"prefill": prefill.prefill, "release": prefill.release})
            print("listening on", worker.listen(sys.argv[1]), flush=True)
            server.serve()
    except quiesce.Error as error:
        sys.exit(f"prefill: {error}")


if __name__ == "__main__":
    main()
