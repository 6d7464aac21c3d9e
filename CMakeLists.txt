cmake_minimum_required(VERSION 3.20...4.0)
project(groupmtl LANGUAGES CXX)

# Not on Windows: MSVC has no vector extension, and GCC there misaligns wide vectors on the stack.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|amd64)$" AND NOT WIN32 AND NOT CMAKE_OSX_ARCHITECTURES MATCHES arm64)
  set(default_variants avx2 avx512)
endif()
set(GROUPMTL_VARIANTS "${default_variants}" CACHE STRING "Instruction sets for the hot loops, besides the baseline")
option(GROUPMTL_WERROR "Treat compiler warnings as errors" OFF)
option(GROUPMTL_SANITIZE "Build with the address and undefined-behaviour sanitizers" OFF)
option(GROUPMTL_PYTHON "Build the Python module" ON)
option(GROUPMTL_BENCH "Build the microbenchmarks" OFF)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)

find_package(Eigen3 3.4 CONFIG REQUIRED PATH_SUFFIXES cmeel.prefix/share/eigen3/cmake)
find_package(OpenMP)

# Set before any target, so that they reach every one. Windows' object files otherwise hold too few sections
# for Eigen's templates.
if(MSVC)
  add_compile_options(/bigobj /utf-8 $<$<BOOL:${GROUPMTL_WERROR}>:/WX>)
else()
  add_compile_options(-fno-math-errno -fno-trapping-math "$<$<BOOL:${GROUPMTL_WERROR}>:-Wall;-Wextra;-Werror>")
  add_compile_options($<$<BOOL:${MINGW}>:-Wa,-mbig-obj>)
  set(loop_flags -O3 -ffp-contract=fast)
  if(GROUPMTL_SANITIZE)
    add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -O0 -UNDEBUG)
    add_link_options(-fsanitize=address,undefined)
    set(loop_flags -O1)
  else()
    # The levels above these cost minutes of building, and gain little outside the hot loops.
    set(kernel_flags -O2 -ftree-vectorize)
    set(binding_flags -O1)
  endif()
endif()

file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS cpp/*.cpp)
list(FILTER kernel_sources EXCLUDE REGEX "cpp/(bindings|loops)/[^/]*$")
file(GLOB binding_sources CONFIGURE_DEPENDS cpp/bindings/*.cpp)

# With CMAKE_UNITY_BUILD, which pip sets, there are three translation units of about one size. That saves two
# thirds of the build, most of which goes on instantiating the same Eigen templates for every file.
foreach(source IN LISTS kernel_sources binding_sources)
  if(source MATCHES "cpp/(mixed|drift|families|trees|lasso)/[^/]*$")
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP models)
  else()
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP rest)
  endif()
endforeach()

add_library(kernels STATIC ${kernel_sources})
target_include_directories(kernels PUBLIC cpp)
target_compile_definitions(kernels PUBLIC EIGEN_DONT_PARALLELIZE)
target_compile_options(kernels PRIVATE ${kernel_flags})
target_link_libraries(kernels PUBLIC Eigen3::Eigen $<TARGET_NAME_IF_EXISTS:OpenMP::OpenMP_CXX>)

# Each variant has the bytes of a vector, and then its flags. The last two are for tests on machines that lack
# the real thing: `wide` is AVX-512's arithmetic in AVX2's instructions, and `scalar` is what MSVC builds.
set(variant_baseline 16)
set(variant_avx2 32 -mavx2 -mfma)
set(variant_avx512 64 -mavx512f -mavx512vl -mavx512dq -mfma)
set(variant_wide 64 -mavx2 -mfma -Wno-psabi)
set(variant_scalar 0)
set(variants baseline ${GROUPMTL_VARIANTS})
list(REMOVE_DUPLICATES variants)
foreach(variant IN LISTS variants)
  if(NOT DEFINED variant_${variant})
    message(FATAL_ERROR "GROUPMTL_VARIANTS has the unknown instruction set '${variant}'.")
  endif()
  list(POP_FRONT variant_${variant} bytes)
  add_library(loops_${variant} OBJECT cpp/loops/table.cpp)
  target_include_directories(loops_${variant} PRIVATE cpp)
  target_compile_definitions(loops_${variant} PRIVATE GROUPMTL_LOOPS=loops_${variant} GROUPMTL_VECTOR_BYTES=${bytes})
  target_compile_options(loops_${variant} PRIVATE ${loop_flags} ${variant_${variant}})
  target_sources(kernels PRIVATE $<TARGET_OBJECTS:loops_${variant}>)
  list(APPEND built_variants GROUPMTL_HAS_${variant})
endforeach()
set_source_files_properties(cpp/support/instruction_sets.cpp PROPERTIES COMPILE_DEFINITIONS "${built_variants}")

set_target_properties(kernels PROPERTIES UNITY_BUILD_MODE GROUP)

if(GROUPMTL_PYTHON)
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(pybind11 CONFIG REQUIRED)
  pybind11_add_module(_core ${binding_sources})
  target_compile_options(_core PRIVATE ${binding_flags})
  target_link_libraries(_core PRIVATE kernels)
  set_target_properties(_core PROPERTIES UNITY_BUILD_MODE GROUP)
  install(TARGETS _core DESTINATION groupmtl)
endif()

if(GROUPMTL_BENCH)
  add_executable(microbench bench/microbench.cpp bench/references.cpp)
  target_link_libraries(microbench PRIVATE kernels)
  # It includes Eigen under another name.
  set_source_files_properties(bench/references.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  if(NOT MSVC AND NOT CMAKE_CROSSCOMPILING)
    # GCC 12 falsely finds uninitialised values in its own AVX-512 headers, as Eigen uses them.
    set_source_files_properties(bench/references.cpp PROPERTIES COMPILE_OPTIONS
                                "-march=native;$<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized;-Wno-maybe-uninitialized>")
  endif()
endif()
