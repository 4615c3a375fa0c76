"""Pictures of models and of how they learn. Each function takes `ax=` and returns the axes that it drew on."""

from logitkit.errors import import_extra

import_extra("matplotlib", "plot")
