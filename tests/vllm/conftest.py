"""Lets pytest explain the assertions that fail in `comparing`."""

import pytest

pytest.register_assert_rewrite("comparing")
