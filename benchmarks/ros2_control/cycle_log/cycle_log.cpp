// Hardware that logs each cycle's command to a mapped file, and reads its state from it. arm.py has the other end.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <chrono>
#include <cmath>

#include "hardware_interface/system_interface.hpp"
#include "hardware_interface/version.h"
#include "pluginlib/class_list_macros.hpp"

namespace moh
{
namespace hw = hardware_interface;
constexpr size_t JOINTS = 8, ROWS = 1 << 20;

struct Shared
{
  double count, has_world, position[JOINTS], velocity[JOINTS];
  struct { double seconds, command[JOINTS]; } rows[ROWS];
};

class CycleLog : public hw::SystemInterface
{
public:
  hw::CallbackReturn on_configure(const rclcpp_lifecycle::State &) override
  {
    const int file = open(info_.hardware_parameters.at("file").c_str(), O_RDWR);
    shared_ = static_cast<Shared *>(mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
    close(file);
    if (shared_ == MAP_FAILED) return hw::CallbackReturn::ERROR;
    for (size_t j = 0; j < JOINTS; ++j) held_[j] = command_[j] = position_[j] = shared_->position[j];
    return hw::CallbackReturn::SUCCESS;
  }

  hw::return_type read(const rclcpp::Time &, const rclcpp::Duration & period) override
  {
    for (size_t j = 0; j < JOINTS; ++j)
    {
      velocity_[j] = shared_->has_world ? shared_->velocity[j] : (held_[j] - position_[j]) / (period.seconds() + 1e-9);
      position_[j] = shared_->has_world ? shared_->position[j] : held_[j];
#if HARDWARE_INTERFACE_VERSION_MAJOR >= 4
      set_state(info_.joints[j].name + "/position", position_[j]);
      set_state(info_.joints[j].name + "/velocity", velocity_[j]);
#endif
    }
    // The nearest that hardware gets to the instant at which the controllers read their clock.
    seconds_ = std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
    return hw::return_type::OK;
  }

  hw::return_type write(const rclcpp::Time &, const rclcpp::Duration &) override
  {
    auto & row = shared_->rows[static_cast<size_t>(shared_->count) % ROWS];
    row.seconds = seconds_;
    for (size_t j = 0; j < JOINTS; ++j)
    {
#if HARDWARE_INTERFACE_VERSION_MAJOR >= 4
      command_[j] = get_command(info_.joints[j].name + "/position");
#endif
      row.command[j] = held_[j] = std::isnan(command_[j]) ? held_[j] : command_[j];
    }
    shared_->count += 1;
    return hw::return_type::OK;
  }

#if HARDWARE_INTERFACE_VERSION_MAJOR < 4  // Humble. Later releases make the interfaces themselves.
  std::vector<hw::StateInterface> export_state_interfaces() override
  {
    std::vector<hw::StateInterface> interfaces;
    for (size_t j = 0; j < JOINTS; ++j)
    {
      interfaces.emplace_back(info_.joints[j].name, "position", &position_[j]);
      interfaces.emplace_back(info_.joints[j].name, "velocity", &velocity_[j]);
    }
    return interfaces;
  }

  std::vector<hw::CommandInterface> export_command_interfaces() override
  {
    std::vector<hw::CommandInterface> interfaces;
    for (size_t j = 0; j < JOINTS; ++j) interfaces.emplace_back(info_.joints[j].name, "position", &command_[j]);
    return interfaces;
  }
#endif

private:
  Shared * shared_ = nullptr;
  double seconds_ = 0, position_[JOINTS], velocity_[JOINTS] = {}, command_[JOINTS], held_[JOINTS];
};
}  // namespace moh

PLUGINLIB_EXPORT_CLASS(moh::CycleLog, hardware_interface::SystemInterface)
