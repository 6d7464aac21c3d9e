// The two scans that every reading of input makes. In NumPy each takes several passes and a dozen calls.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "support/types.hpp"

namespace groupmtl {

// Of `count` runs of `length` numbers. The strides are in bytes, and the numbers need not be aligned.
template <class Number>
double sum_of_squares(const char* data, Index count, Index run_stride, Index length, Index stride);

// Returns the distinct values, sorted, and writes each entry's place among them. That needs a lookup table
// and no sort. Returns nothing unless the values are whole, exact as doubles, and within a narrow range.
template <class Number>
std::optional<std::vector<std::int64_t>> code_whole_numbers(const Number* values, Index size,
                                                            std::int32_t* codes);

}  // namespace groupmtl
