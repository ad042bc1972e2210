"""The commands and their flags."""

import argparse
import math
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from sparclur_pyomo import __version__

_CLIP = "hold each feature, at prediction, within its cluster's training range"


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a later flag begins the same way.
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {' '.join(message.splitlines())} (see {self.prog} --help)\n")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="sparclur-pyomo",
        description="Sparse regression over clusters: every cluster has its own coefficients, all use the "
        "same few features, and the choice of features is certified to be the best.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, run: str, purpose: str) -> argparse.ArgumentParser:
        """``run`` names a module in commands/, and its function."""
        own = commands.add_parser(name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.")
        own.set_defaults(run=run)
        return own

    demo = command("demo", "installation:demo", "fit scikit-learn's diabetes data, one equation for each sex")
    demo.add_argument("--solver", metavar="NAME", help="the MIP solver (default: highs)")
    command(
        "solvers", "installation:solvers", "list the MIP solvers, and how to install those that are missing"
    )
    command(
        "compile",
        "installation:compile_kernels",
        "fill the cache of compiled kernels, so that no solve waits for the compiler",
    )
    _fit(command("fit", "fit:run", "fit a model to a table, and print its certificate and equations"))
    _predict(command("predict", "predict:run", "apply a saved model to a table"))
    _compare(command("compare", "compare:run", "solve each table's problem with several solvers"))
    return parser


def _fit(parser: argparse.ArgumentParser) -> None:
    model = _problem(parser)
    model.add_argument(
        "--tree-depth",
        type=_integer(0),
        metavar="D",
        help="learn the clusters, as the leaves of a tree of at most this depth",
    )
    model.add_argument(
        "--cv",
        type=_integer(2),
        metavar="K",
        help="choose q from 1 to -q, the depth from 0 to --tree-depth, and gamma unless it is given, "
        "by K-fold cross-validation",
    )
    model.add_argument(
        "--scoring",
        metavar="NAME",
        help="a scikit-learn score, such as roc_auc, for --cv to choose by (default: the loss)",
    )
    model.add_argument(
        "--refit",
        choices=["shared", "ols", "mle", "none"],
        help="the coefficients for the chosen features: ols, for squared loss, and mle, for the others, have "
        "no ridge (default: shared, or none if --gamma is given)",
    )
    model.add_argument(
        "--holdout",
        type=_fraction,
        metavar="FRACTION",
        help="keep this share of the rows out of the fit, for a test score and honest 95%% intervals; "
        "needs the extra stats",
    )
    model.add_argument(
        "--stability",
        type=_integer(1),
        metavar="N",
        help="report how often each feature is chosen in N bootstrap resamples. With this or --by-size, "
        "Ctrl-C stops the command, and an interrupted fit is not saved",
    )
    model.add_argument(
        "--group",
        metavar="COL",
        help="keep rows with the same value, such as one person's, together in folds, resamples and "
        "--holdout; the column is not a feature",
    )
    model.add_argument("--clip", action="store_true", help=_CLIP)
    search = _search(parser)
    search.add_argument(
        "--solver", metavar="NAME", help="highs, glpk, cbc, scip, gurobi, cplex or another Pyomo solver"
    )
    search.add_argument(
        "--threads", type=_integer(1), metavar="N", help="threads for branch and bound (default: all cores)"
    )
    search.add_argument(
        "--checkpoint",
        type=Path,
        metavar="FILE",
        help="keep the search here, so that the same command goes on from there; with --cv or --stability, "
        "only the final fit's",
    )
    output = parser.add_argument_group("output")
    output.add_argument(
        "--output", type=Path, metavar="MODEL.json", help="save the model, for predict or sp.load"
    )
    output.add_argument(
        "--plot",
        type=Path,
        metavar="FILE",
        help="draw the tree, or else a heat map: .png, .jpg, .svg or .pdf",
    )
    output.add_argument(
        "--by-size",
        action="store_true",
        help="add the best features of each size up to q, with their deviance, AIC and BIC; with --gamma inf "
        "they are plain best subsets",
    )
    output.add_argument("--json", action="store_true", help="print one JSON object instead of the summary")
    _reading(parser)


def _predict(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL.json", help="a model saved by fit --output")
    parser.add_argument("file", type=Path, metavar="FILE", help="a table with the columns the model uses")
    parser.add_argument(
        "--output",
        type=Path,
        metavar="FILE",
        help=".csv or .tsv, either with .gz, .parquet or .xlsx (default: print CSV)",
    )
    parser.add_argument(
        "--keep", **_several("COL"), help="columns to copy in front of the predictions, such as an identifier"
    )
    parser.add_argument(
        "--missing",
        choices=["drop", "median"],
        help="leave incomplete rows' predictions blank, or fill in the training medians "
        "(default: median if the model was fitted so, else an error)",
    )
    parser.add_argument(
        "--unseen",
        choices=["error", "pooled"],
        help="for a cluster or category that training did not see: with pooled, a new cluster takes one "
        "model for all clusters, and a new category adds nothing (default: error, unless "
        "the model was saved with pooled)",
    )
    parser.add_argument("--clip", action=argparse.BooleanOptionalAction, help=f"{_CLIP} (default: as in fit)")
    _offsets(parser, "in place of fit's column, for a Poisson model").add_argument(
        "--rates",
        action="store_true",
        help="give the mean count for an exposure of 1; otherwise a model that was fitted with an exposure "
        "or an offset needs one",
    )
    parser.add_argument(
        "--times",
        type=_time,
        **_several("T"),
        help="for a Cox model: add survival_T, the chance of no event up to and at each time",
    )
    parser.add_argument(
        "--plot",
        type=Path,
        metavar="FILE",
        help="for a Cox model: draw each row's survival curve; up to ten are named, by --keep or by row",
    )
    _reading(parser)


def _compare(parser: argparse.ArgumentParser) -> None:
    _problem(parser)
    parser.add_argument(
        "more_files",
        type=Path,
        nargs="*",
        default=[],
        metavar="FILE",
        help="further tables, which make a family of problems",
    )
    search = _search(parser)
    search.add_argument(
        "--solvers",
        **_several("NAME"),
        help="such as highs, scip:lazy or bnb (default: all MIP solvers that are installed)",
    )
    search.add_argument(
        "--replay", action="store_true", help="time every solver on the same sequence of master problems"
    )
    output = parser.add_argument_group("output")
    output.add_argument(
        "--profile",
        type=Path,
        metavar="FILE",
        help="draw a performance profile of the files, or with --replay of their masters",
    )
    output.add_argument(
        "--export-masters",
        type=Path,
        metavar="FOLDER",
        help="write the master problems and manifest.csv; with several files, each gets a folder in it",
    )
    output.add_argument(
        "--export-format", choices=["mps", "lp", "nl"], default="mps", help="of those files (default: mps)"
    )
    output.add_argument("--json", action="store_true", help="print one JSON object instead of the table")
    _reading(parser)


def _problem(parser: argparse.ArgumentParser) -> Any:
    parser.add_argument("file", type=Path, metavar="FILE", help="a table: CSV, TSV, gzip, Parquet or xlsx")
    columns = parser.add_argument_group("columns")
    columns.add_argument("--target", required=True, metavar="COL", help="the column to predict")
    columns.add_argument(
        "--event",
        metavar="COL",
        help="fit a Cox model, whose strata are the clusters: --target is the time, and this is 1 or true "
        "for an event, and 0 or false for a censored row",
    )
    _offsets(columns, "fit a Poisson model")
    columns.add_argument("--weights", metavar="COL", help="how many rows each row counts as")
    columns.add_argument(
        "--cluster",
        **_several("COL"),
        help="each value, or combination of values, is a cluster (default: all rows form one)",
    )
    columns.add_argument(
        "--features",
        **_several("COL"),
        help="the only candidates, beside those of --force-in (default: every column that no flag names)",
    )
    columns.add_argument("--drop", **_several("COL"), help="columns to ignore")
    columns.add_argument(
        "--force-in", **_several("COL"), help="features that must be chosen; they count in -q"
    )
    columns.add_argument(
        "--categorical", **_several("COL"), help="columns to read as categories, just as written"
    )
    columns.add_argument(
        "--numeric", **_several("COL"), help="columns to read as numbers, despite leading zeros"
    )
    columns.add_argument(
        "--missing",
        choices=["drop", "median"],
        help="drop incomplete rows, or fill each feature with its median or commonest category "
        "(default: an error)",
    )
    model = parser.add_argument_group("model")
    model.add_argument(
        "-q",
        type=_integer(0),
        metavar="N",
        help="the most features; a categorical one counts once (default: 10)",
    )
    model.add_argument(
        "--gamma",
        type=_gamma,
        metavar="G",
        help="the ridge's gamma: larger shrinks less, and inf not at all (default: 1/sqrt(rows per cluster), "
        "and the clusters are refitted toward a common model)",
    )
    model.add_argument(
        "--mu",
        type=_price,
        **_several("[COL=]PRICE"),
        help="one price for every feature, or a price for some, with the rest free",
    )
    model.add_argument(
        "--coef-bounds",
        type=_bounds,
        **_several("[COL=]LOW:HIGH"),
        help="bounds on some coefficients, or on all, in the table's units. An empty side is open, so "
        "dose=0: is never negative. Before a minus, write --coef-bounds=-1:1",
    )
    model.add_argument(
        "--common",
        action="store_true",
        help="one set of slopes for all clusters, each with its own intercept or baseline hazard",
    )
    model.add_argument(
        "--interactions",
        nargs="*",
        action="extend",
        metavar="COL:COL",
        help="add these products of columns as candidates, or all if none is listed; --force-in, --mu and "
        "--coef-bounds take such names too",
    )
    model.add_argument(
        "--hierarchy",
        choices=["strong", "weak", "none"],
        help="an interaction needs both its columns, one, or neither (default: strong)",
    )
    model.add_argument(
        "--task",
        choices=["regression", "classification", "poisson", "cox"],
        help="classification is logistic, or multinomial beyond two classes; poisson is for counts, and "
        "cox for times to an event (default: regression, unless another flag implies one)",
    )
    return model


def _offsets(parser: Any, purpose: str) -> Any:
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--exposure", metavar="COL", help=f"{purpose} whose mean is in proportion to this")
    either.add_argument("--offset", metavar="COL", help="the same, given the logarithm of the exposure")
    return either


def _search(parser: argparse.ArgumentParser) -> Any:
    search = parser.add_argument_group("search")
    search.add_argument(
        "--method",
        choices=["auto", "oa", "lazy", "bnb", "relaxation"],
        help="the algorithm: auto uses a Pyomo method when --solver is given, and compare takes oa or lazy",
    )
    search.add_argument(
        "--time-limit",
        type=_positive,
        metavar="S",
        help="seconds for each solve, or inf; --cv and --stability make many (default: 60)",
    )
    return search


def _reading(parser: argparse.ArgumentParser) -> None:
    reading = parser.add_argument_group("reading FILE")
    reading.add_argument(
        "--encoding", default="utf-8-sig", metavar="NAME", help="such as cp1252 or utf-16 (default: UTF-8)"
    )
    reading.add_argument(
        "--sep",
        type=_separator,
        metavar="CHAR",
        help='between fields; " " is any run of spaces and tabs (default: , ; | or tab, as in the header)',
    )
    reading.add_argument(
        "--quotes",
        action=argparse.BooleanOptionalAction,
        help="whether quotation marks enclose cells (default: yes, unless in doubt)",
    )
    reading.add_argument(
        "--no-header",
        action="store_true",
        help="the columns have no names: call them 1, 2, ...; predict needs it too",
    )
    reading.add_argument("--decimal", choices=[".", ","], metavar="CHAR", help="the decimal mark: . or ,")
    reading.add_argument(
        "--thousands", choices=[",", ".", "'"], metavar="CHAR", help="the thousands mark: , or . or '"
    )
    reading.add_argument(
        "--na",
        **_several("TEXT"),
        help="further text that means missing, such as -999; the model remembers it",
    )
    reading.add_argument(
        "--skip-rows", type=_integer(0), default=0, metavar="N", help="rows above the header"
    )
    reading.add_argument(
        "--drop-rows",
        type=_integer(1),
        **_several("ROW"),
        help="rows to ignore, numbered as in an editor or a spreadsheet",
    )
    reading.add_argument(
        "--sheet", metavar="NAME", help="the workbook's sheet (default: the one with the columns)"
    )


def _several(metavar: str) -> dict[str, Any]:
    return {"nargs": "+", "action": "extend", "default": [], "metavar": metavar}


def _number(rule: str, holds: Callable[[Any], bool], kind: type = float) -> Callable[[str], Any]:
    def convert(text: str) -> Any:
        with suppress(ValueError):
            if holds(kind(text)):
                return kind(text)
        raise argparse.ArgumentTypeError(f"must {rule}, not {text!r}")

    return convert


def _integer(least: int) -> Callable[[str], int]:
    return _number(f"be a whole number of at least {least}", lambda value: value >= least, int)


_positive = _number("be a number above zero", lambda value: value > 0)
_fraction = _number("lie between 0 and 1, such as 0.3", lambda value: 0 < value < 1)
_time = _number("be a time of at least zero", lambda value: 0 <= value < math.inf)


def _gamma(text: str) -> float | None:
    return None if text == "auto" else _positive(text)


def _price(text: str) -> tuple[str, float]:
    """A column's name, which is empty for all columns, and its price."""
    name, _, number = text.rpartition("=")
    with suppress(ValueError):
        if 0 <= float(number) < math.inf:
            return name, float(number)
    raise argparse.ArgumentTypeError(f"must be a price of at least zero, such as 5 or mri=40, not {text!r}")


def _bounds(text: str) -> tuple[str, tuple[float, float]]:
    """A column's name, which is empty for all columns, and its bounds. A side left empty is open."""
    name, _, sides = text.rpartition("=")
    with suppress(ValueError):
        low, high = sides.split(":")
        pair = float(low or "-inf"), float(high or "inf")
        if pair[0] <= 0 <= pair[1]:
            return name, pair
    raise argparse.ArgumentTypeError(
        f"must be bounds that include zero, such as dose=0: or age=-1:2.5, not {text!r}"
    )


def _separator(text: str) -> str:
    text = "\t" if text in ("tab", r"\t") else text
    if len(text) != 1 or text in '"\r\n':
        raise argparse.ArgumentTypeError(f"must be one character or the word tab, not {text!r}")
    return text
