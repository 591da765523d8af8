cmake_minimum_required(VERSION 3.24)
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES native)
endif()
project(squares CUDA)
enable_testing()

add_executable(squares squares.cu)

# One test writes a table, two read it, and the last removes it.
add_test(NAME table/write COMMAND squares write table.bin)
add_test(NAME table/check COMMAND squares check table.bin 0)
add_test(NAME table/rejects-wrong-offset COMMAND squares check table.bin 1)
add_test(NAME table/remove COMMAND ${CMAKE_COMMAND} -E rm table.bin)
set_tests_properties(table/write PROPERTIES FIXTURES_SETUP table)
set_tests_properties(table/check table/rejects-wrong-offset PROPERTIES
  FIXTURES_REQUIRED table REQUIRED_FILES table.bin LABELS table)
set_tests_properties(table/rejects-wrong-offset PROPERTIES WILL_FAIL ON)
set_tests_properties(table/remove PROPERTIES FIXTURES_CLEANUP table)

# Each runs on the devices that CTEST_RESOURCE_GROUP_* name.
add_test(NAME groups/one COMMAND squares groups)
add_test(NAME groups/two COMMAND squares groups)
set_tests_properties(groups/one PROPERTIES
  RESOURCE_GROUPS "gpus:1" PASS_REGULAR_EXPRESSION "1 groups ran" LABELS groups)
set_tests_properties(groups/two PROPERTIES
  RESOURCE_GROUPS "2,gpus:1" PASS_REGULAR_EXPRESSION "2 groups ran" LABELS "groups;multi-gpu")
