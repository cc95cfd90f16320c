# It replaces operator new, which the sanitizers need for themselves.
statedict_add_test(allocation allocation_test.cpp)
