// Products whose left factor stays in the cache as it lies, so that packing it would be most of the work.
#pragma once

#include "support/linalg.hpp"

namespace groupmtl {

// Up to this many rows, a panel of the left factor stays in the second-level cache.
inline constexpr Index kMostUnpackedRows = 128;

// out += scale * a * b, on one thread, for at most kMostUnpackedRows rows.
void add_small_product(MatrixSlot& out, const Factor& a, const Factor& b, double scale);

}  // namespace groupmtl
