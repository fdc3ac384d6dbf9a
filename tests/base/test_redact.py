from sidecar.base import redact


def test_secrets_are_masked_at_any_depth_but_plain_words_and_paths_are_not(monkeypatch, tmp_path):
    monkeypatch.setattr(redact, "_secrets", [])
    redact.remember(["Bearer dummy-token-1", "production", "1", str(tmp_path)])

    kept = f"production 1 {tmp_path}"
    assert redact.masked({"a": ["is dummy-token-1", kept]}) == {"a": ["is [redacted]", kept]}
