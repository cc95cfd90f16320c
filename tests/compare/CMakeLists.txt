statedict_add_test(compare CORE compare_test.cpp trace_test.cpp)
# Apart, so that the sanitizer builds need not compile Eigen's tensors.
statedict_add_test(port port_test.cpp LIBRARIES convnet_model)
