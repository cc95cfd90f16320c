# Runs SCRIPT with PYTHON to fill FOLDER, unless another build has done so with the same script.

file(SHA256 "${SCRIPT}" wanted)
if(EXISTS "${FOLDER}.done")
  file(READ "${FOLDER}.done" made)
endif()
if(made STREQUAL wanted)
  file(TOUCH "${FOLDER}.done")
  return()
endif()
file(REMOVE_RECURSE "${FOLDER}" "${FOLDER}.done")
file(MAKE_DIRECTORY "${FOLDER}")
execute_process(COMMAND "${PYTHON}" -P "${SCRIPT}" "${FOLDER}" COMMAND_ERROR_IS_FATAL ANY)
file(WRITE "${FOLDER}.done" "${wanted}")
