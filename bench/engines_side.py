"""One vLLM for bench.engines. It takes an order on each line, and answers with a line of JSON.

`run SALT TOKENS` times a prompt with so long a prefix under a cache salt, so a new salt is a miss.
`forget` empties vLLM's own prefix cache, once the connector has saved its pages.
"""

import argparse
import importlib
import json
import random
import signal
import sys
import time

ANSWER = "answer: "
QUESTION_TOKENS = 8
PATIENCE_S = 60


class Engine:
    def __init__(self, model: str, prefix_tokens: int, connector: str | None) -> None:
        vllm = importlib.import_module("vllm")
        length = prefix_tokens + QUESTION_TOKENS
        config = importlib.import_module("vllm.config").KVTransferConfig
        self.llm = vllm.LLM(
            model,
            dtype="float32",
            enforce_eager=True,
            skip_tokenizer_init=True,
            max_model_len=length + 1,
            max_num_batched_tokens=length + 1,
            max_num_seqs=1,
            kv_cache_memory_bytes=512 << 20,
            kv_transfer_config=config(**json.loads(connector)) if connector else None,
        )
        self.tokens = random.Random(0).choices(range(100, 30_000), k=length)
        self.sampling = vllm.SamplingParams(max_tokens=1, temperature=0, logprobs=0)

    def run(self, salt: str, prefix_tokens: str) -> dict[str, float]:
        prompt = {
            "prompt_token_ids": self.tokens[: int(prefix_tokens) + QUESTION_TOKENS],
            "cache_salt": salt,
        }
        start_s = time.perf_counter()
        (result,) = self.llm.generate(prompt, self.sampling, use_tqdm=False)
        seconds = time.perf_counter() - start_s
        (output,) = result.outputs
        return {
            "ms": seconds * 1000,
            "cached_tokens": result.num_cached_tokens,
            "token": output.token_ids[0],
            "log_probability": output.cumulative_logprob,
        }

    def forget(self) -> dict[str, float]:
        deadline_s = time.monotonic() + PATIENCE_S
        while not self.llm.reset_prefix_cache():
            if time.monotonic() > deadline_s:
                sys.exit("the connector does not give its pages back")
            time.sleep(0.02)
        return {}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("prefix_tokens", type=int)
    parser.add_argument("connector", nargs="?", help="vLLM's --kv-transfer-config")
    options = parser.parse_args()
    # vLLM ends its own processes only if this one exits in the usual way.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    engine = Engine(options.model, options.prefix_tokens, options.connector)
    for line in sys.stdin:
        action, *words = line.split()
        answer = engine.run(*words) if action == "run" else engine.forget()
        print(f"\n{ANSWER}{json.dumps(answer)}", flush=True)


if __name__ == "__main__":
    main()
