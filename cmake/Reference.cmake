# Sets STATEDICT_PYTHON to a Python that has PyTorch, the reference for tests and benchmarks.
# It is false where there is none; `./dev setup` makes one.

function(statedict_has_pytorch result python)
  execute_process(
    COMMAND "${python}" -c "import sys; from importlib.util import find_spec as find; \
sys.exit(not all(map(find, ['torch', 'numpy', 'safetensors'])))"
    RESULT_VARIABLE status OUTPUT_QUIET ERROR_QUIET)
  if(NOT status EQUAL 0)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

if(PROJECT_IS_TOP_LEVEL AND BUILD_TESTING)
  find_program(
    STATEDICT_PYTHON
    NAMES python3 python NAMES_PER_DIR
    HINTS "${PROJECT_SOURCE_DIR}/.deps/python/bin"
    VALIDATOR statedict_has_pytorch
    DOC "A Python with PyTorch, NumPy and safetensors")
endif()
