# lite2c_add_model(<name> MODEL <file> [OPTIONS <option>...] [DEPENDS <file>...])
#
# Adds the static library <name>, with <name>.h on its include path. The model is compiled again
# whenever it, the options, lite2c or a file under DEPENDS changes. Needs CMake 3.16.

find_program(LITE2C lite2c)
if(NOT LITE2C)
  message(FATAL_ERROR "lite2c is not on the PATH. Install it, or set LITE2C to the program.")
endif()

function(lite2c_add_model name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "MODEL" "OPTIONS;DEPENDS")
  get_filename_component(model "${ARG_MODEL}" ABSOLUTE)
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${name}")

  # Which files there are depends on the model, so it is compiled when the project is configured.
  execute_process(
    COMMAND "${LITE2C}" compile "${model}" --name "${name}" -o "${folder}" ${ARG_OPTIONS}
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
    RESULT_VARIABLE status
    OUTPUT_QUIET)
  if(NOT status EQUAL 0)
    message(FATAL_ERROR "lite2c could not compile ${model}")
  endif()
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS
    "${model}" "${LITE2C}" ${ARG_DEPENDS})

  file(GLOB sources "${folder}/*.c" "${folder}/*.cpp" "${folder}/selftest/*.c"
    "${folder}/monitor/*.c")
  add_library(${name} STATIC ${sources})
  target_include_directories(${name} PUBLIC "${folder}" "${folder}/selftest" "${folder}/monitor")
  # GCC and clang keep <math.h> in a library of its own, on bare metal too.
  if(UNIX OR (CMAKE_C_COMPILER_ID MATCHES "^(GNU|Clang)$" AND NOT CMAKE_C_SIMULATE_ID))
    target_link_libraries(${name} PUBLIC m)
  endif()
endfunction()
