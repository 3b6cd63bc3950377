import pytest

from gputop.formatting.secrets import mask
from gputop.formatting.text import clean


@pytest.mark.parametrize(
    ("command", "masked"),
    [
        ("serve --api-key sk-1 --port 80", "serve --api-key *** --port 80"),
        ("serve --api-key one two --port 80", "serve --api-key *** --port 80"),
        ("a --token=abc data.yaml", "a --token=*** data.yaml"),
        ("a --hf_token -abc data.yaml", "a --hf_token *** data.yaml"),
        ("a --PASSWORD correct horse -v", "a --PASSWORD *** -v"),
        ("a --secret 'two -words' b", "a --secret *** b"),
        ("a -password hunter2", "a -password ***"),
        ("a --aws-secret-access-key abc", "a --aws-secret-access-key ***"),
        ("sh -c HF_TOKEN=abc python a.py", "sh -c HF_TOKEN=*** python a.py"),
        ("a wandb.api_key=abc lr=3", "a wandb.api_key=*** lr=3"),
        ("jupyter --NotebookApp.token=abc", "jupyter --NotebookApp.token=***"),
        ("a --db postgres://me:p@ss@db/x", "a --db postgres://me:***@db/x"),
        ('a --config {"api_key": "abc", "n": 1}', 'a --config {"api_key": ***, "n": 1}'),
        ("curl -H Authorization: Bearer abc url", "curl -H Authorization: Bearer *** url"),
    ],
)
def test_secrets_are_masked(command, masked):
    assert mask(command) == masked
    assert mask(masked) == masked


@pytest.mark.parametrize(
    "command",
    [
        "a --tokenizer gpt2 --max-tokens 100 --max_new_tokens=5 --eos-token </s>",
        "a --password-file /etc/pw --use-auth-token --lr 3",
        "a --bypass 1 --monkey=2 --url http://host:80/a@b",
    ],
)
def test_other_flags_are_kept(command):
    assert mask(command) == command


def test_a_secret_whose_flag_was_cut_away_is_masked_too():
    for padding in range(40):
        command = f"python {'a' * 60} --api-key sk-0123456789 --name {'b' * padding}"
        assert "789" not in mask(clean(command, 80), shortened=True)
    assert "789" not in mask(clean(f"python {'a' * 5000} --token 0123456789 --name {'b' * 2032}"))
