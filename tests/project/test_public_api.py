from pathlib import Path

from public_api import describe


def test_the_public_api_changes_only_on_purpose():
    """Lines may be added to public_api.txt. Changing or removing one breaks users' programs."""
    listed = Path(__file__).with_name("public_api.txt").read_text("utf-8").splitlines()
    assert describe() == listed
