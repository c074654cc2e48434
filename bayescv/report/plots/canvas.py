"""A figure that pyplot does not own, so that it is shown once and freed like any object."""

from io import BytesIO

from matplotlib.axes import Axes
from matplotlib.figure import Figure

type Size = tuple[float, float]

WIDTH = 7.0
BLUE, ORANGE, GREY, PALE = "#2a6fb0", "#d9730d", "#666666", "#d9dde2"


class Picture(Figure):
    """A Matplotlib figure that can show itself without having been made by pyplot."""

    def show(self, warn: bool = True) -> None:
        """Open the figure in a window, or display it in the middle of a notebook cell."""
        from matplotlib import pyplot

        if self.canvas.manager is None or not pyplot.fignum_exists(self.canvas.manager.num):
            pyplot.figure(FigureClass=lambda **_: self)  # type: ignore[arg-type]
        pyplot.show()

    def _repr_png_(self) -> bytes:
        image = BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def new_axes() -> Axes:
    """Return the only axes of a new figure."""
    ax = Picture((WIDTH, 4.0), layout="constrained").add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    return ax
