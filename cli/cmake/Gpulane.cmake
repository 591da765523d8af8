# Targets that run a project's GPU tests with gpulane. `gpulane cmake-module` prints this file.
#
#   gpulane_add_check(<name>
#     [ARCHS <arch>...]                    # default: CMAKE_CUDA_ and CMAKE_HIP_ARCHITECTURES
#     [TESTS <executable target>... | SUITE <path>]   # default: this folder's CTest tests
#     [DEPENDS <target>...]                # built first
#     [OPTIONS <option of gpulane run>...])
#
# It adds check-<name>-<arch> for each architecture, and check-<name> for all of them in one run.
# In TESTS and DEPENDS, {arch} stands for each architecture.

include_guard(GLOBAL)
cmake_policy(VERSION 3.20...4.0)

find_program(GPULANE_EXECUTABLE gpulane DOC "The gpulane command")

# From compile targets such as 90a-real or gfx90a:xnack+ to the GPUs that they name.
function(_gpulane_archs result)
  set(archs)
  foreach(target IN LISTS ARGN)
    string(TOLOWER "${target}" target)
    if(target MATCHES "^(sm_)?([0-9][0-9]+)[af]?(-real|-virtual)?$")
      list(APPEND archs "sm_${CMAKE_MATCH_2}")
    elseif(target MATCHES "^(gfx[0-9a-f]+)(:|$)")
      list(APPEND archs "${CMAKE_MATCH_1}")
    elseif(target MATCHES "^(native|all|all-major|gfx.*-generic(:.*)?)$")
      list(APPEND archs native)
    elseif(target)
      message(FATAL_ERROR "gpulane_add_check: write `${target}` like sm_90, gfx942 or native")
    endif()
  endforeach()
  if(NOT archs)
    set(archs native)
  endif()
  list(REMOVE_DUPLICATES archs)
  set(${result} ${archs} PARENT_SCOPE)
endfunction()

# A test has one name on every architecture, so that reports line its results up.
function(_gpulane_write_suite file name archs tests)
  set(toml "name = '${name}'\ncwd = '''${CMAKE_CURRENT_BINARY_DIR}'''\n")
  foreach(test IN LISTS tests)
    string(REGEX REPLACE "[-_.]{arch}|{arch}[-_.]?" "" test_name "${test}")
    if(test_name STREQUAL test)
      string(APPEND toml "\n[[test]]\nname = '${test}'\ncommand = ['''$<TARGET_FILE:${test}>''']\n")
      continue()
    endif()
    if("native" IN_LIST archs)
      message(FATAL_ERROR "gpulane_add_check: `${test}` needs ARCHS that name each architecture")
    endif()
    foreach(arch IN LISTS archs)
      string(REPLACE "{arch}" "${arch}" target "${test}")
      string(APPEND toml "\n[[test]]\nname = '${test_name}'\narchs = ['${arch}']\n"
        "command = ['''$<TARGET_FILE:${target}>''']\n")
    endforeach()
  endforeach()
  file(GENERATE OUTPUT "${file}" CONTENT "${toml}")
endfunction()

function(_gpulane_add_target target suite archs depends options)
  # Without gpulane the project still configures and builds, and only these targets fail.
  set(gpulane gpulane)
  if(GPULANE_EXECUTABLE)
    set(gpulane "${GPULANE_EXECUTABLE}")
  endif()
  list(JOIN archs "," arch_list)
  add_custom_target(${target}
    COMMAND "${gpulane}" run "${suite}" --arch ${arch_list} ${options}
    COMMENT "Testing on ${arch_list}"
    USES_TERMINAL VERBATIM)
  foreach(arch IN LISTS archs)
    string(REPLACE "{arch}" "${arch}" built_first "${depends}")
    if(built_first)
      add_dependencies(${target} ${built_first})
    endif()
  endforeach()
endfunction()

function(gpulane_add_check name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "SUITE" "ARCHS;TESTS;DEPENDS;OPTIONS")
  if(DEFINED arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "gpulane_add_check: unknown arguments: ${arg_UNPARSED_ARGUMENTS}")
  endif()
  # An empty variable after TESTS must not quietly select other tests.
  list(FILTER arg_KEYWORDS_MISSING_VALUES INCLUDE REGEX "ARCHS|SUITE|TESTS")
  if(arg_KEYWORDS_MISSING_VALUES)
    message(FATAL_ERROR "gpulane_add_check: nothing follows ${arg_KEYWORDS_MISSING_VALUES}")
  endif()
  if(NOT DEFINED arg_ARCHS)
    set(arg_ARCHS ${CMAKE_CUDA_ARCHITECTURES} ${CMAKE_HIP_ARCHITECTURES})
  endif()
  _gpulane_archs(archs ${arg_ARCHS})

  if(DEFINED arg_TESTS AND DEFINED arg_SUITE)
    message(FATAL_ERROR "gpulane_add_check: give TESTS or SUITE, not both")
  elseif(DEFINED arg_TESTS)
    set(suite "${CMAKE_CURRENT_BINARY_DIR}/gpulane-${name}$<$<BOOL:$<CONFIG>>:-$<CONFIG>>.toml")
    _gpulane_write_suite("${suite}" "${name}" "${archs}" "${arg_TESTS}")
  elseif(DEFINED arg_SUITE)
    cmake_path(ABSOLUTE_PATH arg_SUITE OUTPUT_VARIABLE suite)
  else()
    set(suite "${CMAKE_CURRENT_BINARY_DIR}")
  endif()

  set(depends ${arg_TESTS} ${arg_DEPENDS})
  _gpulane_add_target(check-${name} "${suite}" "${archs}" "${depends}" "${arg_OPTIONS}")
  foreach(arch IN LISTS archs)
    _gpulane_add_target(check-${name}-${arch} "${suite}" ${arch} "${depends}" "${arg_OPTIONS}")
  endforeach()
endfunction()
