"""Runs one vLLM engine for engine_harness.Engine, which sends it calls as lines of JSON."""

import collections
import itertools
import json
import os
import socket
import sys
import time

# The scheduler then runs in this process, where a test can step it and look at its pool.
os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
os.environ["VLLM_ALLOW_INSECURE_SERIALIZATION"] = "1"  # To send functions to the ranks.

import prometheus_client
import vllm
from quiesce._vllm_ranks import shard_key
from vllm.config import KVTransferConfig
from vllm.lora.request import LoRARequest
from vllm.v1.request import Request

POISON = 1000.0


def poison(worker):
    """A page that is then neither loaded nor computed gives wrong tokens."""
    import torch

    with torch.inference_mode():
        for layer in worker.model_runner.kv_caches:
            layer.fill_(POISON)


def count_written(worker):
    return sum(int((layer != POISON).sum()) for layer in worker.model_runner.kv_caches)


class Driver:
    def __init__(self, options):
        if transfer := options.pop("kv_transfer_config"):
            options["kv_transfer_config"] = KVTransferConfig(**transfer)
        self.llm = vllm.LLM(**options)
        self.engine = self.llm.llm_engine
        self.scheduler = self.engine.engine_core.engine_core.scheduler
        self.ids = map(str, itertools.count())
        self.on_admission = None
        self.reported = collections.Counter()
        if transfer:
            self._watch_admissions(self.scheduler.connector)

    def _watch_admissions(self, connector):
        admit = connector.update_state_after_alloc
        admitted = set()

        def watched(request, blocks, loaded_tokens):
            if self.on_admission and request.request_id not in admitted:
                self.on_admission()
            admitted.add(request.request_id)
            admit(request, blocks, loaded_tokens)

        connector.update_state_after_alloc = watched

    def add(self, prompt, new_tokens=8):
        """A prompt has `text` and `tokens` or `ids`, and perhaps `salt`, `lora` and `handoff`."""
        ids = prompt.get("ids") or self.encode(prompt)
        extra = {"kv_transfer_params": prompt["handoff"]} if "handoff" in prompt else None
        sampling = vllm.SamplingParams(
            temperature=0, max_tokens=new_tokens, ignore_eos=True, extra_args=extra
        )
        inputs = {"prompt_token_ids": ids, "cache_salt": prompt.get("salt")}
        lora = LoRARequest("adapter", 1, prompt["lora"]) if "lora" in prompt else None
        name = next(self.ids)
        self.engine.add_request(name, inputs, sampling, lora_request=lora)
        return name

    def encode(self, prompt):
        return self.llm.get_tokenizer().encode(prompt["text"])[: prompt["tokens"]]

    def decode(self, tokens):
        return self.llm.get_tokenizer().decode(tokens)

    def keys_of(self, prompt, shard):
        """Gives the cache's namespace, and in hexadecimal the keys of one shard of each page."""
        self.settle()
        hasher = self.engine.engine_core.engine_core.request_block_hasher
        request = Request("", self.encode(prompt), vllm.SamplingParams(), None, block_hasher=hasher)
        keys = [shard_key(each, shard).hex() for each in request.block_hashes]
        return self.scheduler.connector._cache.namespace, keys

    def generate(self, prompts, new_tokens=8, settle=True, forget=True):
        """Gives each prompt's `tokens` and `handoffs`, the `seconds` taken, and what counted()."""
        if forget:
            self.forget()
        start = time.monotonic()
        names = [self.add(prompt, new_tokens) for prompt in prompts]
        outputs = {}
        while self.engine.has_unfinished_requests():
            outputs |= {output.request_id: output for output in self.engine.step()}
        seconds = time.monotonic() - start
        if settle:
            self.settle()
        return self.counted() | {
            "tokens": [list(outputs[name].outputs[0].token_ids) for name in names],
            "handoffs": [outputs[name].kv_transfer_params for name in names],
            "seconds": seconds,
        }

    def step(self):
        self.engine.step()

    def settle(self):
        """Steps until every transfer has ended, as a server does by itself."""
        while self.scheduler.has_requests():
            self.engine.step()
            time.sleep(0.001)

    def forget(self):
        """Empties vLLM's own cache, which it refuses while any page is held."""
        self.settle()
        assert self.llm.reset_prefix_cache(), "a page was never handed back"
        self.llm.collective_rpc(poison)

    def reset_connector(self):
        return self.llm.reset_prefix_cache(reset_connector=True)

    def abort(self, name):
        self.engine.abort_request([name])

    def held_pages(self):
        pool = self.scheduler.kv_cache_manager.block_pool
        return pool.num_gpu_blocks - 1 - pool.get_num_free_blocks()  # One is vLLM's null page.

    def written_values(self):
        """How many values of the tensors have changed since forget()."""
        return sum(self.llm.collective_rpc(count_written))

    def counted(self):
        """How vLLM's metrics of the connector and of preemptions grew since the last call."""
        totals = collections.Counter()
        for metric in prometheus_client.REGISTRY.collect():
            if metric.name.startswith("vllm:quiesce_") or metric.name == "vllm:num_preemptions":
                name = metric.name.removeprefix("vllm:").removeprefix("quiesce_")
                totals[name] += sum(
                    each.value for each in metric.samples if each.name.endswith("_total")
                )
        grown = {name: total - self.reported[name] for name, total in totals.items()}
        self.reported = totals
        return grown


def serve():
    channel = socket.socket(fileno=os.dup(0)).makefile("rw")

    def announce():
        print(json.dumps("admitted"), file=channel, flush=True)
        channel.readline()

    driver = Driver(json.loads(sys.argv[1]))
    try:
        while line := channel.readline():
            method, arguments, keywords, is_watched = json.loads(line)
            driver.on_admission = announce if is_watched else None
            result = getattr(driver, method)(*arguments, **keywords)
            print(json.dumps({"result": result}), file=channel, flush=True)
    finally:
        driver.engine.engine_core.shutdown()


if __name__ == "__main__":
    serve()
