"""Has the secrets masked that a notebook puts into its own environment, as `load_dotenv` does."""

from collections.abc import Mapping

from harness.execution.checks.check import Check
from harness.execution.kernel.standalone.kernel_setup import VARIABLE_SET
from harness.notebook_file import code_text


class OwnSecrets(Check):
    """The kernel tells of a variable before it can print it, and on the same channel."""

    def prepare(self) -> None:
        self._code = code_text(self.run.source)
        self.run.listen(VARIABLE_SET, self._take)

    def _take(self, variable: Mapping[str, str]) -> None:
        name, value = variable["name"], variable["value"]
        if value in self._code:  # whoever can read the notebook has it, and it is most often a placeholder
            return
        if self.run.take_secrets({name: value}):
            self.run.session.note(f"--- {name} is taken for a secret. To show it, list it under not_secrets")
