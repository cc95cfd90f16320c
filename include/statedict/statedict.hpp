// The core of statedict. It needs only the standard library; eigen.hpp and the like are opt-in.
#pragma once

#include "statedict/bindings.hpp"
#include "statedict/buffer.hpp"
#include "statedict/channel.hpp"
#include "statedict/checkpoint.hpp"
#include "statedict/dtype.hpp"
#include "statedict/error.hpp"
#include "statedict/fields.hpp"
#include "statedict/limits.hpp"
#include "statedict/load.hpp"
#include "statedict/open.hpp"
#include "statedict/optimizer_state.hpp"
#include "statedict/save.hpp"
#include "statedict/snapshot.hpp"
#include "statedict/strings.hpp"
#include "statedict/tensor.hpp"
#include "statedict/transform.hpp"
