#include <algorithm>

#include "bindings/common.hpp"
#include "mixed/learning.hpp"
#include "mixed/level_summaries.hpp"
#include "support/linalg.hpp"

namespace groupmtl {
namespace {

using Doubles = Array<double>;

Codes codes_of(const Array<std::int32_t>& array) {
  require(array.ndim() == 1, "Expected a vector of integers.");
  return Codes(array.data(), array.data() + array.size());
}

Array<std::int32_t> array_of(const Codes& codes) { return Array<std::int32_t>(codes.size(), codes.data()); }

Vector finite_vector(const Doubles& array, Index size) {
  require(array.ndim() == 1 && array.size() == size, "An array does not match the number of rows or levels.");
  const Eigen::Map<const Vector> values(array.data(), size);
  require(values.allFinite(), kOverflow);
  return values;
}

Vector positive_vector(const Doubles& array, Index size) {
  Vector values = finite_vector(array, size);
  require((values.array() > 0).all(), "Weights and precisions must be positive.");
  return values;
}

// A column for each of `count` items on the array's first axis, which must have `size` numbers if that is
// given.
Eigen::Map<const Matrix> items_of(const Doubles& array, Index count, Index size = -1) {
  require(
      array.ndim() >= 2 && array.shape(0) == count && count > 0 && (size < 0 || array.size() == count * size),
      "An array does not match the number of rows or levels.");
  return {array.data(), array.size() / count, count};
}

// The columns' numbers as a new array of the given shape.
Doubles shaped(const double* data, std::vector<py::ssize_t> shape) { return Doubles(std::move(shape), data); }

std::shared_ptr<Levels> make_levels(const std::vector<Array<std::int32_t>>& arrays,
                                    const std::vector<Index>& sizes, const std::vector<Index>& widths,
                                    double most_flops) {
  require(!arrays.empty() && sizes.size() == arrays.size() && widths.size() == arrays.size(),
          "Each factor needs codes, a size and a width.");
  std::vector<Codes> codes;
  double n_deviations = 0;
  for (std::size_t k = 0; k < arrays.size(); ++k) {
    n_deviations += 1.0 * sizes[k] * widths[k];
    require(n_deviations <= INT32_MAX && arrays[k].size() <= INT32_MAX, "There are too many rows or levels.");
    codes.push_back(codes_of(arrays[k]));
    require(!codes[k].empty() && codes[k].size() == codes[0].size() && widths[k] > 0 &&
                std::all_of(codes[k].begin(), codes[k].end(),
                            [&](Index code) { return 0 <= code && code < sizes[k]; }),
            "Each row needs a level of every factor.");
  }
  return without_gil([&] { return std::make_shared<Levels>(std::move(codes), sizes, widths, most_flops); });
}

std::unique_ptr<Evidence> make_evidence(std::shared_ptr<Levels> levels, const Doubles& shared,
                                        const std::vector<Doubles>& features, const Doubles& targets,
                                        const Doubles& offsets, const Doubles& weights,
                                        const Doubles& precisions, const Doubles& margins,
                                        const std::string& method, std::shared_ptr<Family> family) {
  require(levels && static_cast<Index>(features.size()) == levels->n_factors(),
          "Each factor needs features.");
  const Index n = levels->n_rows();
  std::vector<Matrix> level_features;
  for (const Doubles& each : features) {
    level_features.emplace_back(items_of(each, n));
    require(level_features.back().rows() > 0, "Each factor needs a column that varies.");
  }
  const bool propagates = method == "propagation" || method == "mode";
  require(propagates ? family != nullptr : method == "gaussian" || method == "student",
          "Unknown kind of sites.");
  auto sites = propagates            ? propagated_sites(family, method == "mode")
               : method == "student" ? student_sites()
                                     : gaussian_sites();
  Observed rows{finite_vector(targets, n), finite_vector(offsets, n), positive_vector(weights, n),
                positive_vector(precisions, n)};
  return std::make_unique<Evidence>(Design(levels, items_of(shared, n), std::move(level_features)),
                                    std::move(rows), std::move(sites), finite_vector(margins, n));
}

Evidence& evaluated(Evidence& evidence) {
  require(evidence.is_evaluated(), "The model has no posterior yet.");
  return evidence;
}

py::dict learn_parameters(Evidence& evidence, std::vector<LevelPrior> priors,
                          const Array<std::int32_t>& shared_variances, const Vector& shared_precisions,
                          Shared treatment, Vector parameters, const Vector& centre, const Matrix& precision,
                          const Vector& lower, const Vector& upper, double tolerance, Index max_iter) {
  const Hyperprior hyperprior{centre, precision, lower, upper};
  evidence.set_priors(
      {std::move(priors), codes_of(shared_variances), shared_precisions, treatment, centre.size()},
      parameters.size());
  const Learned learned =
      without_gil([&] { return learn(evidence, hyperprior, parameters, tolerance, max_iter); });
  py::list roots, directions, correlation_information;
  for (const LevelPrior& prior : evidence.priors().levels) {
    py::list own;
    for (const auto& each : prior.directions) own.append(py::make_tuple(each.parameter, each.a, each.b));
    roots.append(prior.root);
    directions.append(own);
    correlation_information.append(prior.correlation_information());
  }
  return py::dict("parameters"_a = parameters, "log_likelihood"_a = learned.log_likelihood,
                  "gradient"_a = learned.gradient, "information"_a = learned.information,
                  "history"_a = learned.history, "converged"_a = learned.converged, "roots"_a = roots,
                  "directions"_a = directions, "determined"_a = evidence.determined,
                  "determined_squares"_a = evidence.determined_squares,
                  "correlation_information"_a = correlation_information);
}

Index factor_of(Evidence& evidence, Index factor) {
  require(0 <= factor && factor < evaluated(evidence).design().n_factors(), "There is no such factor.");
  return factor;
}

py::tuple level_posterior(Evidence& evidence, Index factor) {
  const Design& design = evidence.design();
  const Posterior& posterior = evidence.posterior();
  const Index q = design.width(factor_of(evidence, factor)), p = design.n_shared(),
              first = design.starts[factor];
  const Index count = design.levels->sizes[factor];
  return py::make_tuple(shaped(posterior.deviations.data() + first, {count, q}),
                        shaped(posterior.conditional.diagonal[factor].data(), {count, q, q}),
                        shaped(posterior.loadings.data() + first * p, {count, q, p}));
}

py::list pair_posteriors(Evidence& evidence) {
  const Design& design = evaluated(evidence).design();
  const std::vector<Matrix>& blocks = evidence.posterior().conditional.pairs;
  py::list pairs;
  for (std::size_t c = 0; c < blocks.size(); ++c) {
    const Crossing& each = design.levels->crossings[c];
    pairs.append(py::make_tuple(
        each.first, each.second, array_of(each.first_level), array_of(each.second_level),
        shaped(blocks[c].data(), {blocks[c].cols(), design.width(each.second), design.width(each.first)})));
  }
  return pairs;
}

Doubles covariances_with(Evidence& evidence, const Doubles& combinations) {
  Matrix rows = items_of(combinations, evaluated(evidence).design().n_deviations());
  require(rows.allFinite(), kOverflow);
  without_gil([&] { evidence.posterior().solve(rows); });
  return shaped(rows.data(), {rows.cols(), rows.rows()});
}

py::tuple summaries(Evidence& evidence, Index factor) {
  const Index q = evidence.design().width(factor_of(evidence, factor));
  Vector deviances;
  const LevelSummaries levels = without_gil([&] { return summarise(evidence, factor, deviances); });
  const Index count = levels.squares.size();
  return py::make_tuple(shaped(levels.information.data(), {count, q, q}),
                        shaped(levels.doubt.data(), {count, q, q}), rows_from(levels.fitted),
                        rows_from(levels.pull), levels.squares, deviances);
}

py::tuple level_profiles(const Doubles& information, const Doubles& doubt, const Doubles& fitted,
                         const Doubles& pull, const Vector& squares, const Vector& centre, const Matrix& root,
                         const Matrix& whitener, const Vector& ratios, const Doubles& units) {
  const Index q = centre.size(), count = squares.size();
  require(q > 0 && root.rows() == q && root.cols() == q && whitener.rows() == q && whitener.cols() == q,
          "The prior's root must be square, and match its centre.");
  const LevelSummaries levels{items_of(information, count, q * q), items_of(doubt, count, q * q),
                              items_of(fitted, count, q), items_of(pull, count, q), squares};
  const Vector multipliers = positive_vector(units, count);
  Matrix quadratics, log_determinants;
  without_gil([&] {
    scale_profiles(levels, centre, root, whitener, ratios, multipliers, quadratics, log_determinants);
  });
  return py::make_tuple(rows_from(quadratics), rows_from(log_determinants));
}

// The sites of rows whose margins have this posterior, for a caller that keeps none. A site is proposed again
// until the posterior matches its tilted distribution, which takes a sweep or two where a row has little say.
py::tuple matched_sites(const std::shared_ptr<Family>& family, const Doubles& targets, const Doubles& weights,
                        const Doubles& margins, const Doubles& variances) {
  constexpr Index kRows = 1024, kMostSweeps = 8;
  constexpr double kSettled = 1e-4;  // a share of the summed precisions
  require(family != nullptr, "A family is needed.");
  const Index n = targets.size();
  const Vector y = finite_vector(targets, n), w = positive_vector(weights, n);
  const Vector means = finite_vector(margins, n), doubts = finite_vector(variances, n);
  Vector precisions(n), gaps(n), heights(n);
  ShapeScore total;
  without_gil([&] {
    const auto sites = propagated_sites(family, false);
    const Dispersion dispersion{1, family->shape()};
    for (Index first = 0; first < n; first += kRows) {
      const Index count = std::min(kRows, n - first);
      const Observed rows{y.segment(first, count), Vector::Zero(count), w.segment(first, count), Vector()};
      const Vector mean = means.segment(first, count), doubt = doubts.segment(first, count);
      sites->start(rows, mean, dispersion);
      ShapeScore score;
      for (Index sweep = 0; sweep < kMostSweeps; ++sweep) {
        score = sites->match(rows, mean, doubt, dispersion);
        const Vector before = sites->precisions;
        heights.segment(first, count) =
            sites->constants - before.cwiseProduct((sites->targets - mean).cwiseAbs2()) / 2;
        sites->advance(1);
        if ((sites->precisions - before).lpNorm<1>() <= kSettled * before.sum()) break;
      }
      precisions.segment(first, count) = sites->precisions;
      gaps.segment(first, count) = sites->targets - mean;
      total.gradient += score.gradient;
      total.information += score.information;
    }
  });
  return py::make_tuple(precisions, gaps, heights, total.gradient, total.information);
}

}  // namespace

void bind_mixed(py::module_& module) {
  py::class_<Levels, std::shared_ptr<Levels>>(module, "Levels", py::module_local())
      .def(py::init(&make_levels))
      .def("is_exact", [](const Levels& levels) { return levels.plan.has_value(); });
  py::class_<LevelPrior>(module, "LevelPrior", py::module_local());
  module.def("scaled_prior", [](const Array<std::int32_t>& variances, Index correlations, double spread,
                                Vector scales) {
    // The learner tells by the spread's inverse square whether the correlations move.
    require(spread >= 0 && std::isfinite(spread * spread), "The correlations' spread must be finite.");
    return LevelPrior::scaled(codes_of(variances), correlations, spread, std::move(scales));
  });
  module.def("cholesky_prior", LevelPrior::cholesky);
  module.def("given_prior", [](const Doubles& precisions, const Array<std::int32_t>& choices, Vector scales) {
    require(precisions.ndim() == 3 && precisions.shape(1) > 0, "Expected a stack of precisions.");
    const Index q = precisions.shape(1);
    return LevelPrior::given(items_of(precisions, precisions.shape(0), q * q), q, codes_of(choices),
                             std::move(scales));
  });

  py::class_<Evidence>(module, "Evidence", py::module_local())
      .def(py::init(&make_evidence))
      .def("set_rows",
           [](Evidence& self, const Doubles& offsets, const Doubles& precisions) {
             const Index n = self.design().n_rows();
             self.set_rows(finite_vector(offsets, n), positive_vector(precisions, n));
           })
      .def("learn",
           [](Evidence& self, std::vector<LevelPrior> priors, const Array<std::int32_t>& shared_variances,
              const Vector& shared_precisions, const std::string& shared, Vector parameters,
              const Vector& centre, const Matrix& precision, const Vector& lower, const Vector& upper,
              double tolerance, Index max_iter) {
             require(shared == "integrated" || shared == "maximised" || shared == "held",
                     "Unknown treatment.");
             const Shared treatment = shared == "held"        ? Shared::kHeld
                                      : shared == "maximised" ? Shared::kMaximised
                                                              : Shared::kIntegrated;
             return learn_parameters(self, std::move(priors), shared_variances, shared_precisions, treatment,
                                     std::move(parameters), centre, precision, lower, upper, tolerance,
                                     max_iter);
           })
      .def("finish", [](Evidence& self) { without_gil([&] { evaluated(self).finish(); }); })
      .def("shared",
           [](Evidence& self) {
             return py::make_tuple(evaluated(self).posterior().shared, self.posterior().shared_root);
           })
      .def("levels", level_posterior)
      .def("pairs", pair_posteriors)
      .def("solve", covariances_with)
      .def("margins", [](Evidence& self) { return evaluated(self).posterior().margins; })
      .def("variances",
           [](Evidence& self) {
             return without_gil([&] { return evaluated(self).posterior().row_variances(); });
           })
      .def("sites",
           [](Evidence& self) {
             const Sites& sites = evaluated(self).sites();
             return py::make_tuple(Vector(self.gain() * sites.precisions), sites.targets, sites.constants);
           })
      .def("summaries", summaries);
  module.def("matched_sites", matched_sites);
  module.def("level_profiles", level_profiles);
}

}  // namespace groupmtl
