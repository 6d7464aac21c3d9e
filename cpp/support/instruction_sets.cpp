#include "support/instruction_sets.hpp"

#include <stdexcept>

#include "loops/loops.hpp"

namespace groupmtl {

extern const Loops loops_baseline, loops_avx2, loops_avx512, loops_wide, loops_scalar;

const Loops* loops = &loops_baseline;

namespace {

struct InstructionSet {
  std::string name;
  const Loops* table;
};

// The compiler's test also asks whether the operating system saves the wider registers.
std::vector<InstructionSet> runnable_sets() {
  std::vector<InstructionSet> sets;
#ifdef GROUPMTL_HAS_scalar
  sets.push_back({"scalar", &loops_scalar});
#endif
#ifdef GROUPMTL_HAS_wide
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) sets.push_back({"wide", &loops_wide});
#endif
  sets.push_back({"baseline", &loops_baseline});
#ifdef GROUPMTL_HAS_avx2
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) sets.push_back({"avx2", &loops_avx2});
#endif
#ifdef GROUPMTL_HAS_avx512
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("fma"))
    sets.push_back({"avx512", &loops_avx512});
#endif
  return sets;
}

}  // namespace

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const InstructionSet& set : runnable_sets()) names.push_back(set.name);
  return names;
}

void use_instruction_set(const std::string& name) {
  for (const InstructionSet& set : runnable_sets()) {
    if (set.name == name) return void(loops = set.table);
  }
  throw std::invalid_argument("This processor or this build lacks the instruction set " + name + ".");
}

}  // namespace groupmtl
