"""A shell command as a policy: the prompt goes to its input, and its output is the reply."""

import contextlib
import os
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass

import psutil

from rewardlab.chat.prompts import plain_prompt
from rewardlab.chat.replies import MAX_REPLY_CHARACTERS
from rewardlab.config import Mode
from rewardlab.processes import end_family, is_alive
from rewardlab.redaction import mask_known, redact
from rewardlab.rollout.policy import Reply, Turn


@dataclass(frozen=True)
class CommandPolicy:
    command: str
    time_limit_s: float
    mode: Mode = "plan"

    def reply(self, turns: Sequence[Turn]) -> list[Reply]:
        replies = []
        for turn in turns:
            messages = turn.messages(list_actions=True)
            prompt = plain_prompt(messages)
            completion, error = self._run(prompt, turn.seed)
            replies.append(Reply(prompt, completion, messages, error=error))
        return replies

    def _run(self, prompt: str, seed: int) -> tuple[str, str | None]:
        """Files stand in for pipes, so that a child left in the background cannot hold the command open."""
        variables = {**os.environ, "FUSION_LAB_SEED": str(seed), "REWARDLAB_SEED": str(seed)}
        with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
            given.write(prompt.encode(errors="replace"))
            given.seek(0)
            shell = psutil.Popen(self.command, shell=True, stdin=given, stdout=out, stderr=err, env=variables)
            try:
                problem = self._watch(shell, out.fileno(), err.fileno())
            finally:
                if is_alive(shell):
                    end_family(shell, grace_s=0.2)
                    shell.wait()
            out.seek(0)
            err.seek(max(0, err.seek(0, os.SEEK_END) - 1000))
            completion = mask_known(out.read(MAX_REPLY_CHARACTERS).decode(errors="replace"))
            complaint = " ".join(err.read().decode(errors="replace").split())
        if problem is None:
            return completion, None
        return completion, redact(f"The command {problem} on seed {seed}. Its standard error: {complaint or '(empty)'}")

    def _watch(self, shell: psutil.Popen, output: int, complaints: int) -> str | None:
        """What went wrong, if anything."""
        deadline, status = time.monotonic() + self.time_limit_s, None
        while status is None:
            if time.monotonic() > deadline:
                return f"timed out after {self.time_limit_s:g} s"
            with contextlib.suppress(psutil.TimeoutExpired):
                status = int(shell.wait(0.05) or 0)
            if max(os.fstat(output).st_size, os.fstat(complaints).st_size / 100) > MAX_REPLY_CHARACTERS:
                return f"printed more than the limit of {MAX_REPLY_CHARACTERS:,} bytes"
        return f"ended with exit status {status}" if status else None
