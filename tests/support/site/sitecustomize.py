"""Python runs this in every process that the tests start, which lets a test change one without a product flag."""

import os

exec(os.environ.get("TEST_PATCH", ""))
