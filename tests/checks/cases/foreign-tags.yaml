# expect nothing: a CloudFormation template is valid YAML, and no manifest
AWSTemplateFormatVersion: "2010-09-09"
Parameters:
  Cluster: {Type: String}
Resources:
  Nodes:
    Type: AWS::EC2::LaunchTemplate
    Properties:
      LaunchTemplateName: !Ref Cluster
      LaunchTemplateData:
        UserData:
          Fn::Base64: |
            apiVersion: node.eks.aws/v1alpha1
            kind: NodeConfig
