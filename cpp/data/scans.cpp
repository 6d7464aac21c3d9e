#include "data/scans.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace groupmtl {

template <class Number>
double sum_of_squares(const char* data, Index count, Index run_stride, Index length, Index stride) {
  constexpr Index kBytes = sizeof(Number), kStrip = 64 / kBytes;
  using Strip = Eigen::Array<Number, kStrip, 1>;
  if (run_stride == length * stride) length *= count, count = std::min<Index>(count, 1);
  Strip sums = Strip::Zero();
  Number rest = 0;
  for (Index run = 0; run < count; ++run) {
    const char* first = data + run * run_stride;
    Index i = 0;
    if (stride == kBytes && reinterpret_cast<std::uintptr_t>(first) % kBytes == 0) {
      for (; i + kStrip <= length; i += kStrip)
        sums += Strip::Map(reinterpret_cast<const Number*>(first) + i).square();
    }
    for (Number value; i < length; ++i) {
      std::memcpy(&value, first + i * stride, kBytes);
      rest += value * value;
    }
  }
  return sums.sum() + rest;
}

template <class Number>
std::optional<std::vector<std::int64_t>> code_whole_numbers(const Number* values, Index size,
                                                            std::int32_t* codes) {
  constexpr auto kExact = static_cast<Number>(std::int64_t{1} << 53);
  // The table may have this many entries for each value, and the second number more.
  constexpr Index kSparsest = 4, kFree = 1024;
  std::int64_t low = INT64_MAX, high = INT64_MIN;
  for (Index i = 0; i < size; ++i) {
    if (!(-kExact < values[i] && values[i] < kExact)) return {};
    const auto whole = static_cast<std::int64_t>(values[i]);
    if (static_cast<Number>(whole) != values[i]) return {};
    low = std::min(low, whole), high = std::max(high, whole);
  }
  if (size == 0 || high - low >= std::min<Index>(kSparsest * size + kFree, INT32_MAX)) return {};
  // Clamped, as another thread may write to the user's array meanwhile.
  std::vector<std::int32_t> table(high - low + 1);
  for (Index i = 0; i < size; ++i) {
    codes[i] = static_cast<std::int32_t>(std::clamp(static_cast<std::int64_t>(values[i]), low, high) - low);
    table[codes[i]] = 1;
  }
  std::vector<std::int64_t> distinct;
  for (std::size_t at = 0; at < table.size(); ++at) {
    if (!table[at]) continue;
    table[at] = static_cast<std::int32_t>(distinct.size());
    distinct.push_back(low + static_cast<std::int64_t>(at));
  }
  if (distinct.size() < table.size()) {
    for (Index i = 0; i < size; ++i) codes[i] = table[codes[i]];
  }
  return distinct;
}

template double sum_of_squares<float>(const char*, Index, Index, Index, Index);
template double sum_of_squares<double>(const char*, Index, Index, Index, Index);
template std::optional<std::vector<std::int64_t>> code_whole_numbers(const double*, Index, std::int32_t*);
template std::optional<std::vector<std::int64_t>> code_whole_numbers(const std::int64_t*, Index,
                                                                     std::int32_t*);

}  // namespace groupmtl
