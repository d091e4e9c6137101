"""Compare ICLL with SMOTE on a CSV file with two classes, and plot their ROC curves."""

from pathlib import Path

import click
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.metrics import roc_auc_score, roc_curve
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import OneHotEncoder

from stream_icll import ICLLClassifier


def read(file: Path, target: str | None) -> tuple[pd.DataFrame, pd.Series]:
    """The features, and whether each row has the rarer label. Unlabelled rows are left out."""
    table = pd.read_csv(file, low_memory=False).replace([np.inf, -np.inf], np.nan)
    target = target or table.columns[-1]
    if target not in table or table[target].nunique() != 2:
        raise click.UsageError(f"--target must name a column with two values, and {target!r} is not one.")
    table = table.dropna(subset=target)
    labels = table.pop(target)
    return table, labels == labels.value_counts().idxmin()


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--target", help="The label's column; by default the last.")
@click.option("--seeds", default=10, type=click.IntRange(min=1), help="Fits of each method to average.")
@click.option("--plot", default="roc.png", help="Where to save the curves.")
def main(file: Path, target: str | None, seeds: int, plot: str) -> None:
    features, is_minority = read(file, target)
    train, test, y_train, y_test = train_test_split(features, is_minority, test_size=0.33, random_state=42)
    if y_train.sum() <= SMOTE().k_neighbors or not y_test.any():
        raise click.ClickException(
            f"Too few minority rows: {y_train.sum()} to train, {y_test.sum()} to test."
        )
    encoder = make_column_transformer(
        (SimpleImputer(strategy="median"), make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", max_categories=20, sparse_output=False),
    )
    X_train = encoder.fit_transform(train)
    X_test = encoder.transform(test)

    methods = {
        "ICLL": lambda forest, seed: ICLLClassifier(forest, forest, random_state=seed),
        "SMOTE": lambda forest, seed: make_pipeline(SMOTE(random_state=seed), forest),
    }
    grid = np.linspace(0, 1, 501)  # false positive rates at which the seeds' curves are averaged
    for name, build in methods.items():
        models = (build(RandomForestClassifier(random_state=seed), seed) for seed in range(seeds))
        scores = [model.fit(X_train, y_train).predict_proba(X_test)[:, 1] for model in models]
        auc = [roc_auc_score(y_test, score) for score in scores]
        result = f"{name}: ROC AUC {np.mean(auc):.3f} ± {np.std(auc):.3f}"
        print(result)
        curves = []
        for score in scores:
            false_positive_rate, true_positive_rate, _ = roc_curve(y_test, score)
            curves.append(np.interp(grid, false_positive_rate, true_positive_rate))
        plt.plot(grid, np.mean(curves, axis=0), label=result)

    plt.plot([0, 1], [0, 1], ":", color="grey", label="chance")
    plt.gca().set(
        xlabel="False positive rate", ylabel="True positive rate", title=f"{file.name}, {seeds} seeds"
    )
    plt.legend(loc="lower right")
    plt.savefig(plot, dpi=150)
    print(f"Wrote {plot}")


if __name__ == "__main__":
    main()
