import pytest

from whyserve.core.errors import ConfigurationError
from whyserve.core.settings import read_settings


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"REQUIRE_KEYS": "true", "API_KEYS": " , \n"}, "holds no key"),
        ({"ALLOWED_ORIGINS": "https://pacs.example/viewer"}, "WHYSERVE_ALLOWED_ORIGINS"),
        ({"MAX_PASSES": "0"}, "WHYSERVE_MAX_PASSES"),
    ],
)
def test_a_bad_setting_is_named(monkeypatch, variables, cause):
    for name, value in variables.items():
        monkeypatch.setenv(f"WHYSERVE_{name}", value)
    with pytest.raises(ConfigurationError, match=cause):
        read_settings()


def test_keys_lose_a_files_line_end_and_are_never_printed(monkeypatch):
    monkeypatch.setenv("WHYSERVE_API_KEYS", "old-key, new-key\n")
    settings = read_settings()
    assert [key.get_secret_value() for key in settings.api_keys] == ["old-key", "new-key"]
    assert "new-key" not in repr(settings)
