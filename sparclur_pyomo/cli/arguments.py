"""The commands and their flags. Each flag is written as in the help, from which `_add` reads its kind."""

import argparse
import math
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from sparclur_pyomo import __version__

_CLIP = "hold each feature, at prediction, within its cluster's training range"
_OFFSET = "the same, given the logarithm of the exposure"

# The flags that pose a problem, for `fit` and `compare`.
_COLUMNS = {
    "--event COL": "fit a Cox model, whose strata are the clusters: --target is the time, and this is 1 or "
    "true for an event, and 0 or false for a censored row",
    "--weights COL": "how many rows each row counts as",
    "--cluster COL ...": "each value, or combination of values, is a cluster (default: all rows form one)",
    "--features COL ...": "the only candidates, beside those of --force-in (default: every column that no "
    "flag names)",
    "--drop COL ...": "columns to ignore",
    "--force-in COL ...": "features that must be chosen; they count in -q",
    "--categorical COL ...": "columns to read as categories, just as written",
    "--numeric COL ...": "columns to read as numbers, despite leading zeros",
    "--missing drop|median": "drop incomplete rows, or fill each feature with its median or commonest "
    "category (default: an error)",
}
_EXPOSURE = {
    "--exposure COL": "fit a Poisson model whose mean is in proportion to this",
    "--offset COL": _OFFSET,
}
_MODEL = {
    "--task regression|classification|poisson|cox": "classification is logistic, or multinomial beyond two "
    "classes; poisson is for counts, and cox for times to an event (default: regression, unless another flag "
    "implies one)",
    "-q N": "the most features; a categorical one counts once (default: 10)",
    "--gamma G": "the ridge's gamma: larger shrinks less, and inf not at all (default: 1/sqrt(rows per "
    "cluster), and the clusters are refitted toward a common model)",
    "--mu [COL=]PRICE ...": "one price for every feature, or a price for some, with the rest free",
    "--coef-bounds [COL=]LOW:HIGH ...": "bounds on some coefficients, or on all, in the table's units. An "
    "empty side is open, so dose=0: is never negative. Before a minus, write --coef-bounds=-1:1",
    "--common": "one set of slopes for all clusters, each with its own intercept or baseline hazard",
    "--interactions COL:COL [...]": "add these products of columns as candidates, or all if none is listed; "
    "--force-in, --mu and --coef-bounds take such names too",
    "--hierarchy strong|weak|none": "an interaction needs both its columns, one, or neither (default: "
    "strong)",
}
_SEARCH = {
    "--method auto|oa|lazy|bnb|relaxation": "the algorithm: auto uses a Pyomo method when --solver is given, "
    "and compare takes oa or lazy",
    "--time-limit S": "seconds for each solve, or inf; --cv and --stability make many (default: 60)",
}

_FIT_MODEL = {
    "--tree-depth D": "learn the clusters, as the leaves of a tree of at most this depth",
    "--cv K": "choose q from 1 to -q, the depth from 0 to --tree-depth, and gamma unless it is given, by "
    "K-fold cross-validation",
    "--scoring NAME": "a scikit-learn score, such as roc_auc, for --cv to choose by (default: the loss)",
    "--refit shared|ols|mle|none": "the coefficients for the chosen features: ols, for squared loss, and "
    "mle, for the others, have no ridge (default: shared, or none if --gamma is given)",
    "--holdout FRACTION": "keep this share of the rows out of the fit, for a test score and honest 95%% "
    "intervals; needs the extra stats",
    "--stability COUNT": "report how often each feature is chosen in so many bootstrap resamples. With this "
    "or --by-size, Ctrl-C stops the command, and an interrupted fit is not saved",
    "--group COL": "keep rows with the same value, such as one person's, together in folds, resamples and "
    "--holdout; the column is not a feature",
    "--clip": _CLIP,
}
_FIT_SEARCH = {
    "--solver NAME": "highs, glpk, cbc, scip, gurobi, cplex or another Pyomo solver",
    "--threads COUNT": "threads for branch and bound (default: all cores)",
    "--checkpoint FILE": "keep the search here, so that the same command goes on from there; with --cv or "
    "--stability, only the final fit's",
}
_FIT_OUTPUT = {
    "--output MODEL.json": "save the model, for predict or sp.load",
    "--plot FILE": "draw the tree, or else a heat map: .png, .jpg, .svg or .pdf",
    "--by-size": "add the best features of each size up to q, with their deviance, AIC and BIC; with --gamma "
    "inf they are plain best subsets",
    "--json": "print one JSON object instead of the summary",
}

_PREDICT = {
    "--output FILE": ".csv or .tsv, either with .gz, .parquet or .xlsx (default: print CSV)",
    "--keep COL ...": "columns to copy in front of the predictions, such as an identifier",
    "--missing drop|median": "leave incomplete rows' predictions blank, or fill in the training medians "
    "(default: median if the model was fitted so, else an error)",
    "--unseen error|pooled": "for a cluster or category that training did not see: with pooled, a new "
    "cluster takes one model for all clusters, and a new category adds nothing (default: error, unless the "
    "model was saved with pooled)",
    "--[no-]clip": f"{_CLIP} (default: as in fit)",
    "--times T ...": "for a Cox model: add survival_T, the chance of no event up to and at each time",
    "--plot FILE": "for a Cox model: draw each row's survival curve; up to ten are named, by --keep or by "
    "row",
}
_PREDICT_EXPOSURE = {
    "--exposure COL": "in place of fit's column, for a Poisson model whose mean is in proportion to this",
    "--offset COL": _OFFSET,
    "--rates": "give the mean count for an exposure of 1; otherwise a model that was fitted with an exposure "
    "or an offset needs one",
}

_COMPARE_SEARCH = {
    "--solvers NAME ...": "such as highs, scip:lazy or bnb (default: all MIP solvers that are installed)",
    "--replay": "time every solver on the same sequence of master problems",
}
_COMPARE_OUTPUT = {
    "--profile FILE": "draw a performance profile of the files, or with --replay of their masters",
    "--export-masters FOLDER": "write the master problems and manifest.csv; with several files, each gets a "
    "folder in it",
    "--export-format mps|lp|nl": "of those files (default: mps)",
    "--json": "print one JSON object instead of the table",
}

_READING = {
    "--encoding NAME": "such as cp1252 or utf-16 (default: UTF-8)",
    "--sep CHAR": 'between fields; " " is any run of spaces and tabs (default: , ; | or tab, as in the '
    "header)",
    "--[no-]quotes": "whether quotation marks enclose cells (default: yes, unless in doubt)",
    "--no-header": "the columns have no names: call them 1, 2, ...; predict needs it too",
    "--decimal .|,": "the decimal mark: . or ,",
    "--thousands ,|.|'": "the thousands mark: , or . or '",
    "--na TEXT ...": "further text that means missing, such as -999; the model remembers it",
    "--skip-rows N": "rows above the header",
    "--drop-rows ROW ...": "rows to ignore, numbered as in an editor or a spreadsheet",
    "--sheet NAME": "the workbook's sheet (default: the one with the columns)",
}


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
        """``run`` names a module beside this one, and its function."""
        own = commands.add_parser(name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.")
        own.set_defaults(run=run)
        return own

    demo = command("demo", "installation:demo", "fit scikit-learn's diabetes data, one equation for each sex")
    _add(demo, {"--solver NAME": "the MIP solver (default: highs)"})
    command(
        "solvers", "installation:solvers", "list the MIP solvers, and how to install those that are missing"
    )
    command(
        "compile",
        "installation:compile_kernels",
        "fill the cache of compiled kernels, so that no solve waits for the compiler",
    )

    fit = command("fit", "fit:run", "fit a model to a table, and print its certificate and equations")
    _add_problem(fit, _FIT_MODEL, _FIT_SEARCH, _FIT_OUTPUT)

    predict = command("predict", "predict:run", "apply a saved model to a table")
    predict.add_argument("model", type=Path, metavar="MODEL.json", help="a model saved by fit --output")
    predict.add_argument("file", type=Path, metavar="FILE", help="a table with the columns the model uses")
    _add(predict, _PREDICT)
    _add(predict.add_mutually_exclusive_group(), _PREDICT_EXPOSURE)

    compare = command("compare", "compare:run", "solve each table's problem with several solvers")
    _add_problem(compare, {}, _COMPARE_SEARCH, _COMPARE_OUTPUT)
    family = "further tables, which make a family of problems"
    compare.add_argument("more_files", type=Path, nargs="*", default=[], metavar="FILE", help=family)
    compare.set_defaults(export_format="mps")

    for reader in (fit, predict, compare):
        _add(reader.add_argument_group("reading FILE"), _READING)
        reader.set_defaults(encoding="utf-8-sig", skip_rows=0)
    return parser


def _add_problem(parser: Any, model: dict[str, str], search: dict[str, str], output: dict[str, str]) -> None:
    """The flags that pose a problem, each group followed by the command's own."""
    parser.add_argument("file", type=Path, metavar="FILE", help="a table: CSV, TSV, gzip, Parquet or xlsx")
    columns = parser.add_argument_group("columns")
    columns.add_argument("--target", required=True, metavar="COL", help="the column to predict")
    _add(columns.add_mutually_exclusive_group(), _EXPOSURE)
    _add(columns, _COLUMNS)
    for title, flags in {"model": _MODEL | model, "search": _SEARCH | search, "output": output}.items():
        _add(parser.add_argument_group(title), flags)


def _add(group: Any, flags: dict[str, str]) -> None:
    """A flag alone is a switch. Its value is one of ``a|b``, or else has the type of its placeholder.

    After the value, ``...`` stands for one or more, and ``[...]`` for any number.
    """
    for usage, purpose in flags.items():
        flag, _, values = usage.partition(" ")
        value, _, more = values.partition(" ")
        options: dict[str, Any] = {"metavar": value, "type": _TYPES.get(value)}
        if not value:
            options = {"action": argparse.BooleanOptionalAction if "[no-]" in flag else "store_true"}
        elif "|" in value:
            options["choices"] = value.split("|")
        elif more == "...":
            options |= {"action": "extend", "nargs": "+", "default": []}
        elif more == "[...]":
            options |= {"action": "extend", "nargs": "*"}
        group.add_argument(flag.replace("[no-]", ""), help=purpose, **options)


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


_TYPES: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(["FILE", "FOLDER", "MODEL.json"], Path),
    **dict.fromkeys(["N", "D"], _integer(0)),
    **dict.fromkeys(["COUNT", "ROW"], _integer(1)),
    "K": _integer(2),
    "S": _positive,
    "G": lambda text: None if text == "auto" else _positive(text),
    "T": _number("be a time of at least zero", lambda value: 0 <= value < math.inf),
    "FRACTION": _number("lie between 0 and 1, such as 0.3", lambda value: 0 < value < 1),
    "[COL=]PRICE": _price,
    "[COL=]LOW:HIGH": _bounds,
    "CHAR": _separator,
}
"""What each placeholder stands for. Any other is text."""
