"""Our models beside linear peers on many targets: python bench/targets.py --data FOLDER [SET ...]

A cell is the test loss, and the fit's processor seconds on one thread. Our models get the raw values. The
peers' figures are kept in bench/results, so quote ratios of time only from a run with --afresh.
"""

import groupmtl
from measuring import kept, print_figures, print_ratios, print_row, read_options
from target_data import LINEAR_PEERS, TARGET_SETS, measure, read_targets

OURS = ("Hierarchical", "AutoMTL")
TIMED_PEER = "elastic-net"


def main() -> None:
    options, results = read_options(__doc__, [*LINEAR_PEERS, *OURS]), {}
    print_row("Set", *options.models)
    for name in (name for name in options.names or TARGET_SETS if name not in options.skip):
        data = read_targets(options.data, name)
        results[name] = {
            model: kept(LINEAR_PEERS[model], data, afresh=options.afresh)
            if model in LINEAR_PEERS
            else measure(getattr(groupmtl, model + "Regressor")(random_state=0), data)
            for model in options.models
        }
        print_figures(name, results[name])
    peers = [name for name in options.models if name in LINEAR_PEERS]
    for model in (name for name in options.models if name in OURS and peers):
        print_ratios(
            f"{model}'s loss over the best of {', '.join(peers)}",
            {name: row[model].loss / min(row[peer].loss for peer in peers) for name, row in results.items()},
        )
        if TIMED_PEER in peers:
            print_ratios(
                f"{model}'s time over the elastic net's",
                {name: row[model].seconds / row[TIMED_PEER].seconds for name, row in results.items()},
            )


if __name__ == "__main__":
    main()
