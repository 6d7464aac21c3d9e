#include "mixed/levels.hpp"

#include <algorithm>
#include <numeric>

#include "support/parallel.hpp"

namespace groupmtl {
namespace {

// An entry that is updated in place costs about as much as this many flops of a dense product.
constexpr double kScatterFlops = 30;
// So a node joined to over a fifth of what remains is cheaper in the dense part.
constexpr Index kDenseShare = 5;
constexpr Index kLargestClique = 320;

Crossing cross(const Levels& levels, Index first, Index second) {
  const Index n = levels.n_rows();
  std::vector<std::pair<std::int64_t, std::int32_t>> keys(n);
  for (Index i = 0; i < n; ++i) {
    keys[i] = {levels.codes[first][i] * std::int64_t{levels.sizes[second]} + levels.codes[second][i], i};
  }
  std::sort(keys.begin(), keys.end());
  Crossing crossing{first, second, Codes(n), {}, {}};
  for (Index i = 0; i < n; ++i) {
    const Index row = keys[i].second;
    if (i == 0 || keys[i].first != keys[i - 1].first) {
      crossing.first_level.push_back(levels.codes[first][row]);
      crossing.second_level.push_back(levels.codes[second][row]);
    }
    crossing.pair_of_row[row] = static_cast<std::int32_t>(crossing.first_level.size() - 1);
  }
  return crossing;
}

// Minimum degree, in passes: each takes every node whose clique is within a limit, and the limit grows.
// Nested factors cause no fill in this order. Of two crossed ones, the larger goes first and the other ends
// up dense.
//
// The fill is never formed. A node's clique is its own neighbours, with the cliques that it has been a member
// of.
class MinimumDegree {
 public:
  MinimumDegree(const Levels& levels, const std::vector<Index>& widths)
      : neighbours_(levels.first_node.back()),
        member_of_(neighbours_.size()),
        position_(neighbours_.size(), -1),
        seen_(neighbours_.size(), -1) {
    for (Index k = 0; k < levels.n_factors(); ++k) width_.insert(width_.end(), levels.sizes[k], widths[k]);
    for (const Crossing& crossing : levels.crossings) {
      for (std::size_t e = 0; e < crossing.first_level.size(); ++e) {
        const auto a = static_cast<std::int32_t>(levels.first_node[crossing.first] + crossing.first_level[e]);
        const auto b =
            static_cast<std::int32_t>(levels.first_node[crossing.second] + crossing.second_level[e]);
        neighbours_[a].push_back(b);
        neighbours_[b].push_back(a);
      }
    }
  }

  std::optional<Elimination> plan(double most_flops) {
    const auto n_nodes = static_cast<std::int32_t>(width_.size());
    Index remaining = std::accumulate(width_.begin(), width_.end(), Index{0});
    double flops = 0;
    Codes clique;
    for (Index limit = 0; limit <= std::min(kLargestClique, remaining / kDenseShare);
         limit += 1 + limit / 3) {
      check_interrupt();
      for (std::int32_t node = 0; node < n_nodes && flops <= most_flops; ++node) {
        const Index size = position_[node] < 0 ? gather(node, limit, clique) : limit + 1;
        if (size > limit) continue;
        eliminate(node, clique);
        flops += (kScatterFlops + 3.0 * width_[node]) * size * size;
        remaining -= width_[node];
      }
    }
    if (flops + 1.0 * remaining * remaining * remaining > most_flops) return std::nullopt;
    for (std::int32_t node = 0; node < n_nodes; ++node) {
      if (position_[node] < 0) place(node);
    }
    for (Codes& each : plan_.cliques) {
      for (auto& member : each) member = position_[member];
      std::sort(each.begin(), each.end());
    }
    return std::move(plan_);
  }

 private:
  // The node's clique and its number of coefficients, given up once that passes the limit.
  Index gather(std::int32_t node, Index limit, Codes& clique) {
    clique.clear();
    seen_[node] = ++visit_;
    Index size = 0;
    const auto add = [&](const Codes& nodes) {
      for (auto at = nodes.begin(); at != nodes.end() && size <= limit; ++at) {
        if (position_[*at] >= 0 || seen_[*at] == visit_) continue;
        seen_[*at] = visit_;
        size += width_[*at];
        clique.push_back(*at);
      }
    };
    add(neighbours_[node]);
    for (const auto earlier : member_of_[node]) {
      if (!absorbed_[earlier]) add(plan_.cliques[earlier]);
    }
    return size;
  }

  void eliminate(std::int32_t node, const Codes& clique) {
    place(node);
    for (const auto earlier : member_of_[node]) absorbed_[earlier] = true;
    for (const auto member : clique) member_of_[member].push_back(position_[node]);
    plan_.cliques.push_back(clique);
    absorbed_.push_back(false);
  }

  void place(std::int32_t node) {
    position_[node] = static_cast<std::int32_t>(plan_.order.size());
    plan_.order.push_back(node);
  }

  std::vector<Codes> neighbours_, member_of_;
  Codes position_;
  std::vector<Index> seen_, width_;
  std::vector<bool> absorbed_;
  Index visit_ = 0;
  Elimination plan_;
};

}  // namespace

Levels::Levels(std::vector<Codes> level_of_row, std::vector<Index> level_counts,
               const std::vector<Index>& widths, double most_flops)
    : codes(std::move(level_of_row)), sizes(std::move(level_counts)), first_node{0} {
  for (Index k = 0; k < n_factors(); ++k) {
    first_node.push_back(first_node.back() + sizes[k]);
    for (Index earlier = 0; earlier < k; ++earlier) crossings.push_back(cross(*this, earlier, k));
  }
  plan = MinimumDegree(*this, widths).plan(most_flops);
}

}  // namespace groupmtl
