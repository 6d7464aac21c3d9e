// Which build of the hot loops is in use. Until one is chosen, it is the baseline.
#pragma once

#include <string>
#include <vector>

namespace groupmtl {

// Those that were built and that this processor runs, from the slowest to the fastest.
std::vector<std::string> instruction_sets();

// Call before any other work: the padding of live objects depends on it.
void use_instruction_set(const std::string& name);

}  // namespace groupmtl
