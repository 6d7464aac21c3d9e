"""Our models beside the elastic net on many targets: python bench/targets.py --data FOLDER [SET ...]

A cell is the test loss, and the fit's processor seconds on one thread. Our models get the raw values. The
peer's figures are kept in bench/results, so quote ratios of time only from a run with --afresh.
"""

import groupmtl
from measuring import kept, print_figures, print_ratios, print_row, read_options
from target_data import TARGET_SETS, elastic_net, measure, read_targets

OURS = ("Hierarchical", "AutoMTL")
PEER = "elastic-net"


def main() -> None:
    options, results = read_options(__doc__, [PEER, *OURS]), {}
    print_row("Set", *options.models)
    for name in (name for name in options.names or TARGET_SETS if name not in options.skip):
        data = read_targets(options.data, name)
        results[name] = {
            model: kept(elastic_net, data, afresh=options.afresh)
            if model == PEER
            else measure(getattr(groupmtl, model + "Regressor")(random_state=0), data)
            for model in options.models
        }
        print_figures(name, results[name])
    for model in (name for name in options.models if name != PEER and PEER in options.models):
        for figure in ("loss", "seconds"):
            print_ratios(
                f"{model}'s {figure} over the elastic net's",
                {
                    name: getattr(row[model], figure) / getattr(row[PEER], figure)
                    for name, row in results.items()
                },
            )


if __name__ == "__main__":
    main()
