"""Keeps passwords and keys on command lines out of the files that people pass around."""

import re

from gputop.formatting.text import MAX_LENGTH

MASK = "***"

# A name is secret by how it ends, which spares --tokenizer, --max-tokens and --password-file.
_PHRASE = r"(?:pass(?:word|wd|phrase)|api[-_.]?keys?)"
_NAME = (
    rf"(?:{_PHRASE}|(?<![be]os[-_])(?<!pad[-_])(?<!unk[-_])token|secrets?|credentials?|authorization"
    r"|(?:access|secret|private|auth|license|encryption|master|account|wandb|openai)[-_.]?key(?:[-_]?id)?"
    r"|(?<![a-z])(?:auth|pass|pwd|pw|key|sig))"
)
_QUOTED = r"""'[^']*'(?:"'"'[^']*')*|"(?:[^"\\]|\\.)*\""""
_FLAG = r"(?<![^\s'\"])--?[\w.-]{0,80}?"
# Arguments arrive joined by spaces. A password may hold some, and --api-key may take several keys.
_MORE_WORDS = r"(?: +[^-\s]\S*)*"
# Compiled on first use, which most runs never reach.
_SECRETS = (
    rf"({_FLAG}{_PHRASE}(?:=| +(?!--)))(?:(?:{_QUOTED})(?!\S)|\S+{_MORE_WORDS})",
    rf"({_FLAG}{_NAME} +(?!--))(?:{_QUOTED})?\S*",
    rf"({_NAME}=)(?:{_QUOTED})?\S*",  # also HF_TOKEN=…, wandb.api_key=… and ?token=…
    rf"""({_NAME}["']: *)(?:{_QUOTED}|[^\s,}}]+)""",  # in JSON
    rf"((?:authorization|{_PHRASE}|-token): *(?:(?:bearer|basic|token) +)?)[^\s'\"]+",  # in a header
    r"(://[^\s/:@]*:)[^\s/]+(?=@)",
)
# Code also has `key = "…"`, `key: str = "…"`, `env["KEY"] = "…"`, `getenv("KEY", "…")` and bare tokens.
_IN_SOURCE = (
    rf"""({_NAME}["']?\]?(?: *: *\w+)? *(?:==|:?=|[,:]) *)[bfru]{{0,2}}(?:"{{3}}.*|'{{3}}.*|{_QUOTED})""",
    r"""(["'])(?:hf_|sk-|gh[pousr]_|github_pat_|xox[abp]-|AKIA)[\w-]{12,}""",
)
_WORTH_A_LOOK = re.compile("pass|key|token|secret|credential|auth|pw|sig|@", re.IGNORECASE)
_AROUND_A_CUT = re.compile(rf"(?<!\S)\S*\.\.\.\S*{_MORE_WORDS}")


def mask(command: str, *, shortened: bool = False) -> str:
    """The command with its secrets hidden: `serve --api-key abc` becomes `serve --api-key ***`.

    A `shortened` command may have lost a flag along with its middle, so the words at the cut go too.
    """
    if shortened or len(command) >= MAX_LENGTH - 1:
        command = _AROUND_A_CUT.sub("...", command)
    if _WORTH_A_LOOK.search(command):
        for secret in _SECRETS:
            command = re.sub(secret, rf"\1{MASK}", command, flags=re.IGNORECASE)
    return command


def mask_source(line: str) -> str:
    """A line of Python with its secrets hidden: `token = "abc"` becomes `token = ***`."""
    for secret in _IN_SOURCE:
        line = re.sub(secret, rf"\1{MASK}", line, flags=re.IGNORECASE)
    return mask(line)
