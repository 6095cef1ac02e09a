rosbag2_bagfile_information:
  version: 8
  storage_identifier: mcap
  starting_time:
    nanoseconds_since_epoch: 1799075056960061351
  duration:
    nanoseconds: 7770000000
  message_count: 2649
  topics_with_message_count:
  - topic_metadata:
      name: /moh/robot
      type: std_msgs/msg/String
      serialization_format: cdr
      offered_qos_profiles: ''
      type_description_hash: RIHS01_df668c740482bbd48fb39d76a70dfd4bd59db1288021743503259e948f6b1a18
    message_count: 1
  - topic_metadata:
      name: /moh/task
      type: std_msgs/msg/String
      serialization_format: cdr
      offered_qos_profiles: ''
      type_description_hash: RIHS01_df668c740482bbd48fb39d76a70dfd4bd59db1288021743503259e948f6b1a18
    message_count: 1
  - topic_metadata:
      name: /moh/info
      type: std_msgs/msg/String
      serialization_format: cdr
      offered_qos_profiles: ''
      type_description_hash: RIHS01_df668c740482bbd48fb39d76a70dfd4bd59db1288021743503259e948f6b1a18
    message_count: 1
  - topic_metadata:
      name: /camera/scene/image_raw
      type: sensor_msgs/msg/Image
      serialization_format: cdr
      offered_qos_profiles: ''
      type_description_hash: RIHS01_d31d41a9a4c4bc8eae9be757b0beed306564f7526c88ea6a4588fb9582527d47
    message_count: 156
  - topic_metadata:
      name: /camera/wrist/image_raw
      type: sensor_msgs/msg/Image
      serialization_format: cdr
      offered_qos_profiles: ''
      type_description_hash: RIHS01_d31d41a9a4c4bc8eae9be757b0beed306564f7526c88ea6a4588fb9582527d47
    message_count: 156
  - topic_metadata:
      name: /joint_states
      type: sensor_msgs/msg/JointState
      serialization_format: cdr
      offered_qos_profiles: ''
      type_description_hash: RIHS01_a13ee3a330e346c9d87b5aa18d24e11690752bd33a0350f11c5882bc9179260e
    message_count: 778
  - topic_metadata:
      name: /arm_controller/commands
      type: std_msgs/msg/Float64MultiArray
      serialization_format: cdr
      offered_qos_profiles: ''
      type_description_hash: RIHS01_1025ddc6b9552d191f89ef1a8d2f60f3d373e28b283d8891ddcc974e8c55397f
    message_count: 778
  - topic_metadata:
      name: /gripper_controller/commands
      type: std_msgs/msg/Float64MultiArray
      serialization_format: cdr
      offered_qos_profiles: ''
      type_description_hash: RIHS01_1025ddc6b9552d191f89ef1a8d2f60f3d373e28b283d8891ddcc974e8c55397f
    message_count: 778
  compression_format: ''
  compression_mode: ''
  relative_file_paths:
  - demonstration.mcap
  files:
  - path: demonstration.mcap
    starting_time:
      nanoseconds_since_epoch: 1799075056960061351
    duration:
      nanoseconds: 7770000000
    message_count: 2649
  custom_data:
    moh_format: '1'
  ros_distro: ''
