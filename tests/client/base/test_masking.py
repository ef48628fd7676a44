"""What is masked, and what is not."""

import shlex
import subprocess
import sys

import pytest

from ranklog._base import masking

HF = "hf_" + "aB3" * 11
RANDOM = "0f" * 20
JWT = "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxMjM0In0.c2lnbmF0dXJl"


@pytest.fixture(autouse=True)
def nothing_known(monkeypatch):
    monkeypatch.setattr(masking, "_known", set())
    monkeypatch.setattr(masking, "_surroundings_seen", None)


@pytest.mark.parametrize(
    "name",
    [
        "hub_token", "accessToken", "HF_TOKEN", "token", "push_to_hub_token", "use_auth_token", "slack_bot_token",
        "hftoken", "db-pass", "db.password", "PGPASSWORD", "password2", "db_pwd", "apiKey", "APIKey", "x-api-key",
        "openai_key", "aws_secret_access_key", "client_secret", "credentials", "Authorization", "webhook_url",
    ],
)  # fmt: skip
def test_a_secret_name_masks_its_value_in_a_config_a_command_and_a_text(name):
    assert (
        masking.mask_text(f'got {{"{name}": "a b"}} and {name}=x1, too')
        == f'got {{"{name}": "***"}} and {name}=***, too'
    )
    assert masking.mask_arguments([f"--{name}", "abc", f"+{name}=abc"]) == [f"--{name}", "***", f"+{name}=***"]
    assert masking.mask_settings({"a": [{name: "abc", "b": "c"}]}) == {"a": [{name: "***", "b": "c"}]}


@pytest.mark.parametrize("name", ["HF_TOKEN_WRITE", "api_key_prod", "token_hf", "api_tokens", "source_token", "db_pw"])
def test_a_name_that_only_hints_at_a_secret_masks_random_text(name):
    assert masking.mask_settings({name: [RANDOM, "word"]}) == {name: ["***", "word"]}


def test_a_training_config_stays_as_it_is():
    config = {
        "max_tokens": 512, "maxTokens": "512", "tokenizer": "gpt2", "pad_token": "PAD", "eos_token": "</s>",
        "pad_token_id": 0, "additional_special_tokens": ["a"], "initializer_token": "toy", "my_token": "<|my|>",
        "hub_token": None, "use_auth_token": False, "api_key": "", "time_per_token": "3ms", "token": {"type": "bpe"},
        "sort_key": "loss", "key": "image", "keys": ["image", "label"], "cache_key": RANDOM, "commit": RANDOM,
        "forward_pass": "fused", "pass@1": 0.5, "pass": 3, "bypass": "all", "password_file": "/run/pw", "author": "ana",
        "pwd": "/home/ana", "name": "sk-learn-baseline-with-a-long-name", "script": "hf_finetune_with_lora_adapters_v2",
        "data": "abfss://box@account.example/a@b", "repo": "ssh://git@example.invalid/r", "monkey": "howler",
        "image": "docker://ubuntu:22.04@sha256:abc", "api": "http://host:80/@ana", "prompt": "the next token: cat",
        "tile_token": "TILE", "good_token": "+", "true_token": "▁true", "label2id": {"B-PASSWORD": 3},
        "s3_key": "data/2024/train/shard0001", "run": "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", "api_key_env": "MY_KEY",
        "token_mixer": "Mamba2BidirectionalMixer", "api_key_file": "/run/Secrets/team1/openai",
    }  # fmt: skip
    assert masking.mask_settings(config) == config


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("--auth --verbose --sort-key loss --max-tokens 5 --pad_token '[PAD]' --use_auth_token True", None),
        ("--key abc --password 1234 --token a=b --secret -x", "--key *** --password *** --token *** --secret ***"),
        ("""--opts '{"lr": 1, "api_key": "a b"}'""", """--opts '{"lr": 1, "api_key": "***"}'"""),
        ("--api_keys a b --token c data.txt", "--api_keys *** *** --token *** data.txt"),
        ("--model_args=name=m,token=abc1,lr=3", "--model_args=name=m,token=***,lr=3"),
        (f"postgres://ana:abc@db/x {HF}", "postgres://***@db/x ***"),
    ],
)
def test_arguments(given, expected):
    assert masking.mask_arguments(shlex.split(given)) == shlex.split(expected or given)


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("401 for {}.", HF),
        ("'line\\n{}'", HF),
        ("bad key {}", "sk-proj-" + "aB3" * 16),
        ("id {} refused", "AKIA" + "A2" * 8),
        ("jwt {}", JWT),
        ("redis://{}@cache:6379/0", ":p@ss"),
        ("s3://{}@bucket/x", "id:se/cret"),
        ("https://{}@example.invalid/r.git", "tok"),
        ("https://example.invalid/a?x=1&sig={}&y=2", RANDOM),
        ("https://hooks.slack.com/services/{}", "T000/B000/" + "x" * 24),
        ("{{'Authorization': '{}'}}", "Bearer abc"),
        ("Authorization: Basic {}", "YW5h"),
        ("sent Bearer {}", RANDOM),
        ("Namespace(lr=0.1, hub_token='{}', seed=1)", "abc"),
        ("login(key={})", RANDOM),
        ("GET /a?token={}&b=1", "letters"),
        ("hub_token: {}", "letters"),
        ('{{"api_keys": [{}], "lr": 1}}', '"a", "b"'),
        ('"{{\\"password\\": \\"{}\\"}}"', "abc"),
        ('os.environ["MY_TOKEN"] = "{}"', "abc"),
        ("Command '['get', '--token', '{}']' failed", "abc"),
        ('run(["get","--password","{}"])', "abc"),
        ("Authorization: token {}", "abc1"),
        ("authorization: bearer {}", "abc1"),
        ("\x1b[32m{}\x1b[0m", HF),
        ("\x1b[33mapi_key\x1b[0m=\x1b[32m{}\x1b[0m", "abc"),
        ("next=%2Fa%3Ft%3D{}", HF),
        ("smtp://{}@mail.example", "ana@lab.example:abc"),
        ("DRIVER=x;UID=ana;PWD={};A=1", "abc"),
        ("Command '['wandb', 'login', '{}']' failed", RANDOM),
        ("api_key:\t{}", "abc"),
        ("api_key: str = '{}'", "abc"),
        ("  wandb_api_key ............ {}", RANDOM),
        ("| api_key | {} |", RANDOM),
        ("the token is {}", RANDOM),
        ("os.environ.setdefault('MY_TOKEN', '{}')", RANDOM),
        ("ran get --db-pass {} --fast", "abc"),
        ("-----BEGIN RSA PRIVATE KEY-----{}-----END RSA PRIVATE KEY-----", "\nabc\ndef\n"),
    ],
)
def test_only_the_secret_leaves_a_text(text, secret):
    assert masking.mask_text(text.format(secret)) == text.format("***")
    assert masking.mask_text(text.format("***")) == text.format("***")


@pytest.mark.parametrize(
    "text",
    [
        "KeyError: 'token'",
        "    login(hub_token=args.token)",
        "token: ['a', 'cat']",
        "time per token: 3ms, ms/token: 12.5ms, warmup pass: 1.2s, tests pass: 10/12, token: ▁the",
        "Failed to load credentials: file not found",
        "    def connect(api_key: str):",
        "| token | probability | the password is wrong",
        "    if password == given:",
        "step 3 tokens: 4096 loss/token: 0.3 pass: 2 key=image",
        '{"hub_token":null,"pad_token":"x"}',
    ],
)
def test_ordinary_output_stays(text):
    assert masking.mask_text(text) == text


def test_a_secret_that_was_seen_once_is_masked_wherever_it_turns_up(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["train.py", "--opts", '{"token": "from-the-command"}'])
    config = {"note": "see p@ss w0rd", "password": "p@ss w0rd", "url": "db://ana:in-a-url@db", "db_pass": "postgres"}
    assert masking.mask_settings(config)["note"] == "see ***"
    monkeypatch.setenv("LATE_API_KEY", "from-a-dotenv")
    text = "p%40ss%20w0rd in-a-url from-the-command from-a-dotenv postgres"
    assert masking.mask_data(text) == "*** *** *** *** postgres"


def test_all_that_lies_under_a_secret_name_is_masked():
    config = {"credentials": {"s3": ["a", "b"], "port": 9000}, "password": 1234}
    assert masking.mask_settings(config) == {"credentials": {"s3": ["***", "***"], "port": 9000}, "password": "***"}


def test_a_name_can_be_declared_no_secret(monkeypatch):
    monkeypatch.setenv("RANKLOG_NOT_SECRET", "magic_token, other")
    assert masking.mask_settings({"a": {"magic_token": "abc"}}) == {"a": {"magic_token": "abc"}}
    assert masking.mask_arguments(["--magic_token", "abc"]) == ["--magic_token", "abc"]


def test_no_text_takes_quadratic_time():
    """The limit is on CPU time, and about ten times what the slowest takes."""
    pieces = [
        "a", " ", "://", "://a:", "a:/", "key=", "key='", "key=['", "token=a", "token ", "--token ", "\\", "sk-", "eyJ",
        "@", "Bearer ", "password", "1", "eyJaaaaaaaaa.", "-----BEGIN PRIVATE KEY", ",a", "pypi-", "-", "A",
        "\x1b[1m", "key\t", "key ...", "hf_Abc", ";pwd=", "a@", "secret: a ",
    ]  # fmt: skip
    source = f"""if True:
        import signal
        from ranklog._base import masking
        for piece in {pieces!r}:
            signal.setitimer(signal.ITIMER_VIRTUAL, 10)
            masking.mask_text("https://a:" + piece * (200_000 // len(piece)))
    """
    subprocess.run([sys.executable, "-c", source], check=True)
