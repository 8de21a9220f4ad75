import pytest

# So that a helper that fails shows the values that differed.
pytest.register_assert_rewrite("support.jobs", "support.command_line")
