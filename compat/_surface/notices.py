"""What has no meaning here says so, once."""

import logging
from functools import cache

logger = logging.getLogger(__name__)


@cache
def no_effect(what: str, instead: str) -> None:
    logger.warning("%s has no effect under Oarlock: %s", what, instead)
