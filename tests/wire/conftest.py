import os

import pytest


@pytest.fixture(autouse=True)
def _away_from_real_clouds(monkeypatch, tmp_path):
    """botocore gets dummy credentials, and never looks for others in files or at a metadata address."""
    for name in [
        name for name in os.environ if name.startswith(("AWS_", "ANTHROPIC_", "AZURE_", "GOOGLE_", "OLLAMA_"))
    ]:
        monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "PROXY")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "proxy-secret")
