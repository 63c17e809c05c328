import zipfile
from dataclasses import replace

import pytest

from lossbisect.report.folder import result_json, write_outcome, zip_bundle
from lossbisect.report.scrub import scrub
from lossbisect.result import Outcome, ProbeRecord, Result
from report.outcomes import found

HUB_TOKEN = "hf_" + "aB3" * 11


@pytest.fixture(autouse=True)
def account(monkeypatch):
    monkeypatch.setenv("HOME", "/mnt/people/jdoe")
    monkeypatch.setenv("LOGNAME", "jdoe")
    monkeypatch.setenv("MY_SERVICE_TOKEN", "s3cr3t-value")


def cleaned(text):
    return scrub(Outcome(Result("run", "error", text))).result.message


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"got {HUB_TOKEN}.", "got REDACTED."),
        ("ghp_" + "x" * 36, "REDACTED"),
        ("Authorization: Bearer abcdef", "Authorization: Bearer REDACTED"),
        ("https://me:p@ss@example.org/index", "https://example.org/index"),
        ("https://me:a/b@example.org/index", "https://example.org/index"),
        ("https://a.org/f?Signature=ab&v=1", "https://a.org/f?Signature=REDACTED&v=1"),
        ("API_KEY=abc t.py --password 1234", "API_KEY=REDACTED t.py --password REDACTED"),
        ("{'hub_token': 'abcdefgh'}", "{'hub_token': 'REDACTED'}"),
        ("DB_PASS=hunter2 MYSQL_PWD=abc", "DB_PASS=REDACTED MYSQL_PWD=REDACTED"),
        ("https://hooks.slack.com/services/T0/B0/xyz", "https://hooks.slack.com/REDACTED"),
        ("https://chat.example/api/webhooks/1234567890/abcdefgh",
         "https://chat.example/api/webhooks/REDACTED"),
        ("TEAMS_WEBHOOK_URL=https://a.example/b", "TEAMS_WEBHOOK_URL=REDACTED"),
        ("rejected s3cr3t-value", "rejected REDACTED"),
        ("/mnt/people/jdoe/t.py /data/jdoe/x jdoe@node", "~/t.py /data/USER/x USER@node"),
    ],
)  # fmt: skip
def test_secrets_and_identity_go(text, expected):
    assert cleaned(text) == cleaned(expected) == expected


@pytest.mark.parametrize("user", ["root", "test", "model", "adam", "1000"])
def test_ordinary_text_stays(monkeypatch, user):
    monkeypatch.setenv("HOME", f"/{user}")
    monkeypatch.setenv("LOGNAME", user)
    monkeypatch.setenv("DB_PASSWORD", "12345678")
    text = (
        "the root cause: test the model with adam for 1000 steps, loss 0.12345678, /data/model/x "
        "hf_hub_download pad_token=<pad> --eos-token end max_tokens=5 token=50256 key=loss "
        "forward_pass=fused pass: 3 PWD=/data https://example.org/docs/hooks/usage "
        "TOKENIZERS_PARALLELISM=false the token is bad, the bearer of news "
        "git+ssh://git@example.org/a.git https://example.org:8080/a.git@ab12"
    )
    assert cleaned(f"{text} /{user}/x") == f"{text} ~/x"


def test_source_code_still_runs():
    source = (
        'jdoe = f(token=args.token, api_key=key2)\nanswer_token = "### Answer:"\npassword = "%s"'
    )
    probe = ProbeRecord("t.py", "script", {"t.py": source % "hunter"})
    assert scrub(replace(found(), probe=probe)).probe.sources["t.py"] == source % "REDACTED"


def test_no_secret_reaches_any_file_and_no_identity_the_private_zip(tmp_path):
    private = f"{HUB_TOKEN} /mnt/people/jdoe/x opensesame99 swordfish42"
    arguments = ("--env", "DB_PASSWORD=opensesame99", "--api-key", "swordfish42")
    outcome = found(message=private, invocation=arguments)
    run = replace(outcome.runs[0], log=private, arguments=arguments, label=private)
    probe = ProbeRecord(
        "t.py", "script", {"t.py": f"# {private}"}, (private,), {"DB_PASSWORD": "opensesame99"}
    )
    write_outcome(replace(outcome, runs=(run, outcome.runs[1]), probe=probe), tmp_path)
    written = b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    with zipfile.ZipFile(zip_bundle(tmp_path, private=True)) as bundle:
        zipped = b"".join(map(bundle.read, bundle.namelist()))
    for word in (HUB_TOKEN, "opensesame99", "swordfish42"):
        assert word.encode() not in written + zipped
        assert word not in result_json(outcome.result)
    assert b"/mnt/people/jdoe/x" in written
    assert b"jdoe" not in zipped and b"/mnt/people" not in zipped
