"""The suites that the benchmarks run. Each notebook of ours proves that it ran by writing a file."""

import shutil
from dataclasses import dataclass, field
from pathlib import Path

from tests.support import write_notebook, write_registry

PLOTS = [
    "import matplotlib.pyplot as plt\nimport numpy as np\nimport pandas as pd\nfrom scipy import linalg",
    "matrix = np.random.default_rng(0).normal(size=(200, 200))\nvalues = linalg.svdvals(matrix)",
    "frame = pd.DataFrame(matrix[:, :4], columns=list('abcd'))\nframe.describe()",
    "plt.plot(values); plt.title('Singular values');",
    "frame.cumsum().plot();",
    "assert np.allclose(matrix @ linalg.inv(matrix), np.eye(200))",
]
LEARNING = [
    "import numpy as np\nfrom sklearn.cluster import KMeans\n"
    "from sklearn.ensemble import HistGradientBoostingClassifier",
    "rng = np.random.default_rng(0)\nX = rng.normal(size=(5000, 30))\ny = X[:, 0] + X[:, 1] * X[:, 2] > 0",
    "assert HistGradientBoostingClassifier(random_state=0).fit(X, y).score(X, y) > 0.9",
    "KMeans(8, n_init=10, random_state=0).fit(X).inertia_",
    "for _ in range(15):\n    np.linalg.svd(rng.normal(size=(300, 300)))",
]
PRODUCTS = [
    "import numpy as np",
    "matrix = np.random.default_rng(0).normal(size=(2500, 2500))",
    "for _ in range(30):\n    matrix @ matrix",
]


@dataclass
class Work:
    title: str
    notebooks: int
    cells: list
    at_once: int = 2
    defaults: dict = field(default_factory=dict)
    first_cells: list | None = None  # of the first notebook, if it is unlike the others

    def write(self, folder):
        """Return the notebooks' file names."""
        names = [f"n{index:04}" for index in range(self.notebooks)]
        for name in names:
            *cells, last = self.first_cells if self.first_cells and name == names[0] else self.cells
            proof = f"open('{name}.proof', 'w').close()"
            write_notebook(folder / f"{name}.ipynb", *cells, f"{last}\n{proof}")
        write_registry(folder, {"defaults": self.defaults, "notebooks": ["*.ipynb"]})
        return [f"{name}.ipynb" for name in names]

    def is_done(self, folder):
        return len(list(folder.glob("*.proof"))) == self.notebooks


@dataclass
class Folder:
    """Notebooks as they were published, with no configuration. All have to pass."""

    path: Path
    at_once: int = 2

    @property
    def title(self):
        return f"{len(list(self.path.rglob('*.ipynb')))} notebooks of {self.path.name}"

    def write(self, folder):
        shutil.copytree(self.path, folder, symlinks=True, dirs_exist_ok=True)
        write_registry(folder, {"notebooks": ["**/*.ipynb"]})

    def is_done(self, folder):
        return True


def trivial(notebooks, cells=10, at_once=2):
    sources = [f"x{index} = {index}\nprint(x{index})" for index in range(cells)]
    return Work(f"{notebooks} notebooks of {cells} trivial cells", notebooks, sources, at_once)


def waiting(notebooks=24, seconds=20):
    title = f"{notebooks} notebooks that wait {seconds} s, all at once"
    return Work(title, notebooks, [f"import time; time.sleep({seconds})"], notebooks)


def plotting():
    return Work("15 plotting and algebra notebooks", 15, PLOTS)


def learning():
    return Work("4 scikit-learn notebooks", 4, LEARNING)


def one_heavy():
    return Work("One heavy BLAS notebook and ten trivial ones", 11, trivial(1).cells, first_cells=PRODUCTS)


def short():
    return Work("One short notebook", 1, trivial(1).cells, 1)


def long(cells=1000):
    return Work(
        f"One notebook, {cells:,} cells of 5 kB output", 1, ["print(('x' * 99 + '\\n') * 50)"] * cells, 1
    )
