"""A stand-in for vLLM's server: its routes and refusals, with plain transformers and peft behind them."""

import peft
import torch
import transformers
from starlette.applications import Starlette
from starlette.responses import JSONResponse, PlainTextResponse
from starlette.routing import Route


def refusal(status, message):
    return JSONResponse({"error": {"message": message, "code": status}}, status)


class StandInVllm:
    """`skew` is added to each even token's logit, as if the server rounded badly."""

    def __init__(self, model, *, processed=True, max_logprobs=200, updating=True, max_rank=16, skew=0.0):
        self.folder, self.processed, self.max_logprobs = model, processed, max_logprobs
        self.max_rank, self.skew = max_rank, skew
        self.models, self.loaded, self.completions = {}, [], 0
        self.forget()
        routes = [Route("/v1/models", self.list_models), Route("/v1/completions", self.complete, methods=["POST"])]
        if updating:
            routes.append(Route("/v1/load_lora_adapter", self.load, methods=["POST"]))
            routes.append(Route("/v1/unload_lora_adapter", self.unload, methods=["POST"]))
        self.app = Starlette(routes=routes)

    def base(self):
        return transformers.AutoModelForCausalLM.from_pretrained(self.folder).eval()

    def forget(self):
        self.models = {"base": self.base()}

    async def list_models(self, request):
        listed = [
            {"id": name, "object": "model", "root": self.folder, "parent": None if name == "base" else "base"}
            for name in self.models
        ]
        return JSONResponse({"object": "list", "data": listed})

    async def load(self, request):
        asked = await request.json()
        if not asked.get("lora_name") or asked["lora_name"] in self.models:
            return refusal(400, "A new name is needed.")
        if (rank := peft.LoraConfig.from_pretrained(asked["lora_path"]).r) > self.max_rank:
            return refusal(500, f"LoRA rank {rank} is greater than max_lora_rank {self.max_rank}.")
        self.models[asked["lora_name"]] = peft.PeftModel.from_pretrained(self.base(), asked["lora_path"]).eval()
        self.loaded.append(asked["lora_name"])
        return PlainTextResponse("Success")

    async def unload(self, request):
        return (
            PlainTextResponse("Success")
            if self.models.pop((await request.json())["lora_name"], None)
            else refusal(404, "")
        )

    async def complete(self, request):
        asked = await request.json()
        if asked["model"] not in self.models:
            return refusal(404, f"The model `{asked['model']}` does not exist.")
        if asked["logprobs"] > self.max_logprobs:
            return refusal(400, f"Requested sample logprobs of {asked['logprobs']}, which is greater than max allowed")
        assert (asked["top_p"], asked["top_k"]) == (1, -1) and len(asked.get("allowed_token_ids") or ()) <= 1024
        generator, written, own, likeliest = torch.Generator().manual_seed(asked.get("seed", 0)), [], [], []
        while len(written) < asked["max_tokens"] and not set(written) & set(asked.get("stop_token_ids", ())):
            raw, processed = self.logprobs(asked, written)
            is_greedy = not asked["temperature"]
            token = int(processed.argmax() if is_greedy else torch.multinomial(processed.exp(), 1, generator=generator))
            shown = (processed if self.processed else raw).clamp(min=-9999)
            top = [token, *shown.topk(asked["logprobs"]).indices.tolist()]
            written.append(token)
            own.append(float(shown[token]))
            likeliest.append({f"token_id:{each}": float(shown[each]) for each in top})
        self.completions += 1
        logprobs = {"token_logprobs": own, "top_logprobs": likeliest}
        return JSONResponse({"choices": [{"token_ids": written, "logprobs": logprobs}]})

    @torch.no_grad()
    def logprobs(self, asked, written):
        logits = self.models[asked["model"]](torch.tensor([asked["prompt"] + written])).logits[0, -1]
        logits[::2] += self.skew
        masked = logits.clone()
        if allowed := asked.get("allowed_token_ids"):
            masked = torch.full_like(logits, -torch.inf).index_copy(0, torch.tensor(allowed), logits[allowed])
        return logits.log_softmax(-1), (masked / (asked["temperature"] or 1)).log_softmax(-1)
