"""The report of a million records: checked answers with pairs, and a threshold that drops some."""

from change_speed import append_answers, fresh
from measure import COMMAND, WORK, measure, show
from select_speed import RECIPE


def main() -> None:
    root = fresh("report", RECIPE + "[filter]\nmin_chars = 150\n[sft]\nmax_length = 150\n")
    append_answers(root, range(1_000_000))
    build = show("a whole build of 1,000,000 answers", measure(COMMAND, "build", root))
    cost = measure(COMMAND, "report", root, "--out", page := WORK / "report.html")
    show("its report", cost, f"{cost.wall / build.wall:.1%} of the build, {page.stat().st_size / 1e6:.2f} MB")


if __name__ == "__main__":
    main()
